# Builds the stand-in's libraries in BUILT. ./run calls this.

BUILT ?= $(abspath ../../dist/cuda-standin)

# It must be GCC: ./compile relies on how that instruments loads and stores.
CXX      = g++
CXXFLAGS = -std=c++20 -O2 -fPIC -fvisibility=hidden -fno-plt -Wall -Wextra -DSOURCES='"$(CURDIR)"' -DBUILT='"$(BUILT)"'

HEADERS = $(filter-out module.h,$(wildcard *.h)) ../internal/driver/api.h
DRIVER  = $(patsubst %.cpp,$(BUILT)/%.o,$(filter-out hooks.cpp toolkit.cpp,$(wildcard *.cpp)))
TOOLKIT = $(foreach major,12 13,$(BUILT)/lib/libcublas.so.$(major) $(BUILT)/lib/libnvrtc.so.$(major))

.PHONY: all
all: $(TOOLKIT) $(BUILT)/modules/current

$(BUILT)/cublas.o: CXXFLAGS += -O3

$(BUILT)/%.o: %.cpp $(HEADERS)
	@mkdir -p $(BUILT)/lib
	$(CXX) $(CXXFLAGS) -c -o $@ $<

$(BUILT)/lib/libcuda.so.1: $(DRIVER)
	$(CXX) -shared -Wl,-soname,libcuda.so.1 -o $@ $^ -ldl

$(BUILT)/lib/libcublas.so.%: toolkit.cpp $(BUILT)/lib/libcuda.so.1
	$(CXX) $(CXXFLAGS) -DMAJOR=$* -shared -o $@ $^

$(BUILT)/lib/libnvrtc.so.%: $(BUILT)/lib/libcublas.so.%
	ln -sf $(<F) $@

# Kernels that were compiled in another way must go, from both caches.
$(BUILT)/modules/current: compile module.h kernel.h $(BUILT)/hooks.o
	rm -rf $(BUILT)/modules $(BUILT)/cache
	mkdir $(BUILT)/modules
	touch $@
