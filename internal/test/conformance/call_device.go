package conformance

import (
	"io"

	"github.com/ggml/ggml"
)

func init() {
	register(map[string]handler{
		"ggml_backend_dev_count":         direct(ggml.BackendDevCount),
		"ggml_backend_dev_get":           direct(ggml.BackendDevGet),
		"ggml_backend_dev_by_name":       direct(ggml.BackendDevByName).orNull(ggml.ErrNoDevice),
		"ggml_backend_dev_by_type":       direct(ggml.BackendDevByType).orNull(ggml.ErrNoDevice),
		"ggml_backend_dev_name":          direct((*ggml.Device).Name),
		"ggml_backend_dev_description":   direct((*ggml.Device).Description),
		"ggml_backend_dev_type":          direct((*ggml.Device).Type),
		"ggml_backend_dev_memory":        direct((*ggml.Device).Memory).named("free", "total"),
		"ggml_backend_dev_get_props":     direct(deviceProps),
		"ggml_backend_dev_supports_op":   direct((*ggml.Device).SupportsOp),
		"ggml_backend_dev_supports_buft": direct((*ggml.Device).SupportsBuft),
		"ggml_backend_dev_offload_op":    direct((*ggml.Device).OffloadOp),
		"ggml_backend_device_register":   direct((*ggml.Device).Register),
		"ggml_backend_device_type_cpu":   constant(ggml.DeviceTypeCPU),
		"ggml_backend_device_type_gpu":   constant(ggml.DeviceTypeGPU),
		"ggml_backend_device_type_igpu":  constant(ggml.DeviceTypeIGPU),
		"ggml_backend_device_type_accel": constant(ggml.DeviceTypeAccel),

		"ggml_backend_reg_count":     direct(ggml.BackendRegCount),
		"ggml_backend_reg_get":       direct(ggml.BackendRegGet),
		"ggml_backend_reg_by_name":   direct(ggml.BackendRegByName).orNull(ggml.ErrNoDevice),
		"ggml_backend_reg_name":      direct((*ggml.Reg).Name),
		"ggml_backend_reg_dev_count": direct((*ggml.Reg).DevCount),
		"ggml_backend_reg_dev_get":   direct((*ggml.Reg).DevGet),
		"ggml_backend_register":      direct((*ggml.Reg).Register),
		"ggml_backend_unload":        direct((*ggml.Reg).Unload),
		"ggml_backend_load":          direct(ggml.BackendLoad).orNull(ggml.ErrNoDevice),
		"ggml_backend_load_all":      direct(ggml.BackendLoadAll),

		"ggml_vulkan_available":          direct(ggml.VulkanAvailable),
		"ggml_vulkan_device_count":       direct(ggml.VulkanDeviceCount),
		"ggml_vulkan_list_devices":       direct(ggml.VulkanListDevices),
		"ggml_vulkan_device_description": direct(ggml.VulkanDeviceDescription),
		"ggml_vulkan_device_memory":      direct(ggml.VulkanDeviceMemory).named("free", "total"),
		"ggml_vulkan_device_caps":        direct(ggml.VulkanDeviceCaps),
		"ggml_vulkan_init":               direct(ggml.VulkanInit),
		"ggml_vulkan_free":               direct((*ggml.Backend).Free),
		"ggml_vulkan_backend_name":       getter((*ggml.Backend).Name),
		"ggml_vulkan_is_backend":         direct((*ggml.Backend).VulkanIsBackend),
		"ggml_vulkan_status":             direct(func() error { return ggml.VulkanStatus(io.Discard) }),

		"ggml_get_n_threads":    direct(ggml.GetNThreads),
		"ggml_set_n_threads":    handler(setThreads).returningArg("n_threads"),
		"ggml_set_omp_threads":  setThreads,
		"ggml_cpu_features":     direct(cpuFeatures),
		"ggml_cpu_get_sve_cnt":  direct(func() int { return ggml.CPUFeatures().SVECnt }),
		"ggml_cpu_get_rvv_vlen": direct(func() int { return ggml.CPUFeatures().RVVVLen }),
	})
	for _, name := range featureList(ggml.CPUFeatureSet{}).keys() {
		register(map[string]handler{"ggml_cpu_has_" + name: direct(func() any {
			has, _ := cpuFeatures().get(name)
			return has
		})})
	}
}

// setThreads changes the count for the rest of the trace only.
func setThreads(c *call) (any, error) {
	before := ggml.GetNThreads()
	c.atEnd(func() { _ = ggml.SetNThreads(before) }) // it was valid before
	return direct(ggml.SetNThreads)(c)
}

func deviceProps(d *ggml.Device) (object, error) {
	p, err := d.GetProps()
	return object{
		{"name", p.Name}, {"description", p.Description}, {"memory_free", p.MemoryFree},
		{"memory_total", p.MemoryTotal}, {"type", p.Type}, {"device_id", p.DeviceID},
		{"caps", object{
			{"async", p.Caps.Async}, {"host_buffer", p.Caps.HostBuffer},
			{"buffer_from_host_ptr", p.Caps.BufferFromHostPtr}, {"events", p.Caps.Events},
		}},
	}, err
}

func cpuFeatures() object { return featureList(ggml.CPUFeatures()) }

func featureList(f ggml.CPUFeatureSet) object {
	return object{
		{"sse3", f.SSE3}, {"ssse3", f.SSSE3}, {"avx", f.AVX}, {"avx_vnni", f.AVXVNNI}, {"avx2", f.AVX2},
		{"bmi2", f.BMI2}, {"f16c", f.F16C}, {"fma", f.FMA}, {"avx512", f.AVX512},
		{"avx512_vbmi", f.AVX512VBMI}, {"avx512_vnni", f.AVX512VNNI}, {"avx512_bf16", f.AVX512BF16},
		{"amx_int8", f.AMXInt8}, {"neon", f.NEON}, {"arm_fma", f.ARMFMA}, {"fp16_va", f.FP16VA},
		{"dotprod", f.DotProd}, {"matmul_int8", f.MatMulInt8}, {"sve", f.SVE}, {"sve_cnt", f.SVECnt},
		{"sme", f.SME}, {"riscv_v", f.RISCVV}, {"rvv_vlen", f.RVVVLen}, {"vsx", f.VSX}, {"vxe", f.VXE},
		{"wasm_simd", f.WASMSIMD}, {"llamafile", f.Llamafile},
	}
}
