// Loading compiled modules, and launching their kernels.
#include <dlfcn.h>
#include <elf.h>
#include <sys/mman.h>
#include <unistd.h>

#include <climits>
#include <cstring>
#include <map>

#include "access.h"
#include "threads.h"

namespace {

struct Kernel : Object {
    std::string         name;
    const KernelEntry * entry;
};

struct Module : Object {
    void *                        library;
    std::map<std::string, handle> kernels;
};

// An image is a shared library, which ends with its section headers.
void * open_image(const void * image) {
    if (std::memcmp(image, ELFMAG, SELFMAG) != 0) {
        throw INVALID_IMAGE;
    }
    Elf64_Ehdr header;
    std::memcpy(&header, image, sizeof header);
    const ssize_t bytes = header.e_shoff + header.e_shnum * header.e_shentsize;

    const int file = memfd_create("module", MFD_CLOEXEC); // left open, so that the next gets another name
    require(write(file, image, bytes) == bytes, OUT_OF_MEMORY, "the stand-in has no room for the module");
    void * library = dlopen(("/proc/self/fd/" + std::to_string(file)).c_str(), RTLD_NOW | RTLD_LOCAL);
    if (library == nullptr) {
        refuse(INVALID_IMAGE, dlerror());
    }
    return library;
}

}  // namespace

int cuModuleLoadData(handle * module, const void * image) {
    return serve(__func__, IN_CONTEXT, [&] {
        note_blocking();
        const auto loaded = std::make_shared<Module>();
        loaded->library   = open_image(image);
        *module           = publish("modules", loaded);
    });
}

int cuModuleGetFunction(handle * kernel, handle module, const char * name) {
    return serve(__func__, IN_CONTEXT, [&] {
        const auto owner = find<Module>(module);
        if (owner->kernels.count(name) == 0) {
            const auto found = std::make_shared<Kernel>();
            found->name      = name;
            found->entry     = static_cast<KernelEntry *>(dlsym(owner->library, ("standin_kernel_" + found->name).c_str()));
            if (found->entry == nullptr) {
                throw NOT_FOUND;
            }
            owner->kernels[name] = publish("kernels", found);
        }
        *kernel = owner->kernels[name];
    });
}

int cuLaunchKernel(handle kernel, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                   unsigned shared, handle s, void ** params, void ** extra) {
    return serve(__func__, IN_CONTEXT, [&] {
        const auto launched = find<Kernel>(kernel);
        require(gz == 1 && by == 1 && bz == 1 && shared == 0 && extra == nullptr, NOT_SUPPORTED, "a kind of launch that the stand-in lacks");
        if (gx == 0 || gx > INT_MAX || gy == 0 || gy > USHRT_MAX || bx == 0 || bx > MOST_THREADS) {
            refuse(INVALID_VALUE, launched->name + ": a launch of " + std::to_string(gx) + " by " + std::to_string(gy) + " blocks of " +
                                      std::to_string(bx) + " threads");
        }
        const char *            given = static_cast<char *>(params[0]);
        const std::vector<char> parameter(given, given + launched->entry->parameter_bytes);
        enqueue(s, [=] {
            begin_work(launched->name);
            if (!is_disabled(launched->name)) {
                run_grid(*launched->entry, { gx, gy, 1 }, bx, parameter);
            }
        });
    });
}
