// NVRTC, which here compiles the source that it is given for the CPU, through ./compile.
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <fstream>
#include <sstream>

#include "toolkit.h"

namespace {

constexpr int ARCHITECTURES[] = { 50, 60, 61, 70, 75, 80, 86, 89, 90, 100, 120 };

// No real NVRTC has this minor version, so no program takes our images from a cache for its own.
constexpr int MINOR_VERSION = 99;

struct Program : Object {
    std::string source, log, image;
};

int serve_nvrtc(const char * name, const std::function<void()> & body, int traits = PLAIN) {
    enum { NO_MEMORY = 1, COMPILATION = 6, INTERNAL_ERROR = 11 };

    switch (serve(name, traits, body)) {
        case SUCCESS:       return 0;
        case OUT_OF_MEMORY: return NO_MEMORY;
        case INVALID_IMAGE: return COMPILATION;
        default:            return INTERNAL_ERROR;
    }
}

std::string contents(const std::string & path) {
    std::ostringstream all;
    all << std::ifstream(path, std::ios::binary).rdbuf();
    return all.str();
}

// Each source is compiled once for each build of the stand-in, however many processes ask.
void compile(Program & program) {
    const std::string module = BUILT "/modules/" + std::to_string(std::hash<std::string>()(program.source));
    if (access(module.c_str(), R_OK) != 0) {
        const std::string mine = module + "." + std::to_string(getpid()), source = mine + ".cu", log = mine + ".log";
        std::ofstream(source) << program.source;
        const int failed = std::system(("'" SOURCES "/compile' '" + source + "' '" + mine + "' '" BUILT "' 2>'" + log + "'").c_str());
        program.log      = contents(log);
        std::remove(source.c_str());
        std::remove(log.c_str());
        if (failed || std::rename(mine.c_str(), module.c_str()) != 0) {
            throw INVALID_IMAGE;
        }
    }
    program.image = contents(module);
}

const int * first_architecture(int oldest) { return std::lower_bound(std::begin(ARCHITECTURES), std::end(ARCHITECTURES), oldest); }

// An output comes with a closing zero, which its size counts.
int output_size(const char * name, handle program, std::string Program::*output, size_t * bytes) {
    return serve_nvrtc(name, [&] { *bytes = (*find<Program>(program, true).*output).size() + 1; });
}

int output_copy(const char * name, handle program, std::string Program::*output, void * to) {
    return serve_nvrtc(name, [&] {
        const std::string & text = *find<Program>(program, true).*output;
        std::copy_n(text.c_str(), text.size() + 1, static_cast<char *>(to));
    });
}

}  // namespace

int standin_nvrtc_version(int * major, int * minor, int toolkit) {
    return serve_nvrtc("nvrtcVersion", [&] {
        *major = toolkit;
        *minor = MINOR_VERSION;
    });
}

int standin_nvrtc_count_archs(int * count, int oldest) {
    return serve_nvrtc("nvrtcGetNumSupportedArchs", [&] { *count = std::end(ARCHITECTURES) - first_architecture(oldest); });
}

int standin_nvrtc_archs(int * archs, int oldest) {
    return serve_nvrtc("nvrtcGetSupportedArchs", [&] { std::copy(first_architecture(oldest), std::end(ARCHITECTURES), archs); });
}

int nvrtcCreateProgram(handle * program, const char * source, const char *, int headers, char **, char **) {
    return serve_nvrtc(__func__, [&] {
        require(headers == 0, NOT_SUPPORTED, "headers, which the stand-in does not take");
        const auto created = std::make_shared<Program>();
        created->source    = source;
        *program           = publish("NVRTC programs", created);
    });
}

int nvrtcDestroyProgram(handle * program) {
    const auto destroy = [&] {
        find<Program>(*program, true);
        withdraw(*program);
        *program = 0;
    };
    return serve_nvrtc(__func__, destroy, FINAL);
}

int nvrtcCompileProgram(handle program, int, char **) {
    return serve_nvrtc(__func__, [&] { compile(*find<Program>(program, true)); });
}

int nvrtcGetProgramLogSize(handle program, size_t * bytes) { return output_size(__func__, program, &Program::log, bytes); }

int nvrtcGetProgramLog(handle program, void * log) { return output_copy(__func__, program, &Program::log, log); }

int nvrtcGetCUBINSize(handle program, size_t * bytes) { return output_size(__func__, program, &Program::image, bytes); }

int nvrtcGetCUBIN(handle program, void * image) { return output_copy(__func__, program, &Program::image, image); }

int nvrtcGetPTXSize(handle program, size_t * bytes) { return output_size(__func__, program, &Program::image, bytes); }

int nvrtcGetPTX(handle program, void * image) { return output_copy(__func__, program, &Program::image, image); }
