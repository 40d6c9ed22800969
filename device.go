package ggml

import (
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/capi"
	"github.com/ggml/ggml/internal/device/gpu"
	"github.com/ggml/ggml/internal/program"
)

// Device is a processor that ggml can compute on. Each has one handle, so handles can be compared.
type Device struct{ device capi.Device }

// DeviceType is the kind of a [Device].
type DeviceType int

// The kinds of device.
const (
	DeviceTypeCPU   DeviceType = capi.DeviceCPU   // ggml_backend_device_type_cpu
	DeviceTypeGPU   DeviceType = capi.DeviceGPU   // with its own memory: ggml_backend_device_type_gpu
	DeviceTypeIGPU  DeviceType = capi.DeviceIGPU  // with the host's memory: ggml_backend_device_type_igpu
	DeviceTypeAccel DeviceType = capi.DeviceAccel // helps the CPU with some ops: ggml_backend_device_type_accel
)

// String returns "CPU", "GPU", "IGPU" or "ACCEL".
func (t DeviceType) String() string {
	switch t {
	case DeviceTypeCPU:
		return "CPU"
	case DeviceTypeGPU:
		return "GPU"
	case DeviceTypeIGPU:
		return "IGPU"
	case DeviceTypeAccel:
		return "ACCEL"
	}
	return "unknown"
}

var deviceHandles = struct {
	sync.Mutex
	of map[capi.Device]*Device
}{of: make(map[capi.Device]*Device)}

func deviceHandle(device capi.Device) *Device {
	deviceHandles.Lock()
	defer deviceHandles.Unlock()
	if deviceHandles.of[device] == nil {
		deviceHandles.of[device] = &Device{device}
	}
	return deviceHandles.of[device]
}

// devices lists ggml's devices and ours.
func devices() ([]capi.Device, error) {
	if err := capi.Load(); err != nil {
		return nil, err
	}
	_ = gpu.CUDA.Register() // a machine without CUDA just has fewer devices
	return capi.Devices(), nil
}

func findDevice(what string, match func(capi.Device) bool) (*Device, error) {
	all, err := devices()
	if err != nil {
		return nil, err
	}
	if i := slices.IndexFunc(all, match); i >= 0 {
		return deviceHandle(all[i]), nil
	}
	names := make([]string, len(all))
	for i, d := range all {
		names[i] = d.Name()
	}
	return nil, fault.New(ErrNoDevice, "%s; the devices are %s", what, strings.Join(names, ", "))
}

// BackendDevCount returns the number of devices (ggml_backend_dev_count).
func BackendDevCount() int {
	all, _ := devices()
	return len(all)
}

// BackendDevGet returns device i (ggml_backend_dev_get). The order depends on how ggml was built.
func BackendDevGet(i int) (*Device, error) {
	all, err := devices()
	if err == nil && (i < 0 || i >= len(all)) {
		err = fault.New(ErrIndex, "there are %d devices, so there is no device %d", len(all), i)
	}
	if err != nil {
		return nil, newError(err)
	}
	return deviceHandle(all[i]), nil
}

// BackendDevByName returns the device with that name in any letter case, or
// ErrNoDevice (ggml_backend_dev_by_name). "CUDA" means "CUBLAS0".
func BackendDevByName(name string) (*Device, error) {
	switch strings.ToUpper(name) {
	case "CPU":
		return BackendDevByType(DeviceTypeCPU)
	case "CUDA":
		if err := gpu.CUDA.Register(); err != nil {
			return nil, newError(err)
		}
		name = "CUBLAS0"
	}
	d, err := findDevice("none is named "+strconv.Quote(name), func(d capi.Device) bool { return strings.EqualFold(d.Name(), name) })
	return d, newError(err)
}

// BackendDevByType returns the first device of that kind, or ErrNoDevice (ggml_backend_dev_by_type).
func BackendDevByType(t DeviceType) (*Device, error) {
	if t == DeviceTypeCPU && capi.Load() == nil { // without waking any GPU driver
		return deviceHandle(capi.CPUDevice()), nil
	}
	d, err := findDevice("none is of type "+t.String(), func(d capi.Device) bool { return DeviceType(d.Kind()) == t })
	return d, newError(err)
}

// BackendInitByName opens the device that [BackendDevByName] finds (ggml_backend_init_by_name).
// For "auto" or "gpu" it is [BackendInitBest], which may open the CPU, and takes no params.
func BackendInitByName(name, params string) (*Backend, error) {
	if params == "" && (strings.EqualFold(name, "auto") || strings.EqualFold(name, "gpu")) {
		return BackendInitBest()
	}
	d, err := BackendDevByName(name)
	if err != nil {
		return nil, err
	}
	return d.Init(params)
}

// BackendInitByType opens the device that [BackendDevByType] finds (ggml_backend_init_by_type).
func BackendInitByType(t DeviceType, params string) (*Backend, error) {
	d, err := BackendDevByType(t)
	if err != nil {
		return nil, err
	}
	return d.Init(params)
}

// BackendInitBest opens a GPU if there is one, preferring CUDA, and otherwise the CPU (ggml_backend_init_best).
// A GPU that does not start is passed over, with a warning to the logger of [SetLogger].
func BackendInitBest() (*Backend, error) {
	all, err := devices()
	if err != nil {
		return nil, newError(err)
	}
	var cuda, discrete, integrated []capi.Device
	for _, d := range all {
		switch kind := DeviceType(d.Kind()); {
		case gpu.CUDA.Index(d) >= 0:
			cuda = append(cuda, d)
		case kind == DeviceTypeGPU:
			discrete = append(discrete, d)
		case kind == DeviceTypeIGPU:
			integrated = append(integrated, d)
		}
	}
	for _, d := range slices.Concat(cuda, discrete, integrated) {
		b, err := deviceHandle(d).Init("")
		if err == nil {
			return b, nil
		}
		capi.Logger().Warn("passing over a GPU that does not start", "device", d.Name(), "cause", err)
	}
	return BackendCPUInit()
}

func (d *Device) check() error {
	if d == nil || d.device.Nil() {
		return errNil("device")
	}
	return nil
}

// Init opens a backend on the device (ggml_backend_dev_init). Most devices take no params.
func (d *Device) Init(params string) (*Backend, error) {
	if err := d.check(); err != nil {
		return nil, newError(err)
	}
	if d.device == capi.CPUDevice() {
		return BackendCPUInit()
	}
	if i := gpu.CUDA.Index(d.device); i >= 0 {
		return BackendCUDAInit(i)
	}
	backend, err := d.device.Init(params)
	if err != nil {
		return nil, newError(err)
	}
	return newBackend(backend), nil
}

// Name returns the short name, such as "CPU" or "CUBLAS0" (ggml_backend_dev_name).
func (d *Device) Name() string {
	if d.check() != nil {
		return ""
	}
	return d.device.Name()
}

// Description returns the name of the hardware (ggml_backend_dev_description).
func (d *Device) Description() string {
	if d.check() != nil {
		return ""
	}
	return d.device.Description()
}

// Type returns the kind of device (ggml_backend_dev_type).
func (d *Device) Type() DeviceType {
	if d.check() != nil {
		return -1
	}
	return DeviceType(d.device.Kind())
}

// GetDevice returns the device that the backend runs on, or nil once it is freed (ggml_backend_get_device).
func (b *Backend) GetDevice() *Device {
	if b.check() != nil {
		return nil
	}
	return deviceHandle(b.device)
}

// DeviceProps is all that a device says about itself.
type DeviceProps struct {
	Name        string
	Description string
	MemoryFree  int // bytes
	MemoryTotal int // bytes
	Type        DeviceType
	DeviceID    string // such as a PCI address; empty if unknown
	Caps        DeviceCaps
}

// DeviceCaps lists the optional abilities of a device.
type DeviceCaps struct {
	Async             bool // calls can return before their work has run
	HostBuffer        bool // it has pinned host memory
	BufferFromHostPtr bool // it can compute on memory that the host allocated
	Events            bool // see [Device.EventNew]
}

// GetProps describes the device (ggml_backend_dev_get_props).
func (d *Device) GetProps() (DeviceProps, error) {
	if err := d.check(); err != nil {
		return DeviceProps{}, newError(err)
	}
	p := d.device.Props()
	return DeviceProps{
		Name: d.Name(), Description: d.Description(), Type: d.Type(),
		MemoryFree: p.MemoryFree, MemoryTotal: p.MemoryTotal, DeviceID: p.ID,
		Caps: DeviceCaps{p.Async, p.HostBuffer, p.BufferFromHostPtr, p.Events},
	}, nil
}

// Memory returns the bytes of the device's memory (ggml_backend_dev_memory).
// The CPU reports all of the host's as free.
func (d *Device) Memory() (free, total int, err error) {
	p, err := d.GetProps()
	return p.MemoryFree, p.MemoryTotal, err
}

// SupportsBuft reports whether the device can compute on the kind of memory
// that b is (ggml_backend_dev_supports_buft).
func (d *Device) SupportsBuft(b *Buffer) bool { return d.check() == nil && b.all(d.device.CanUse) }

// SupportsOp reports whether the device has a kernel for the op that made t,
// with those operands (ggml_backend_dev_supports_op).
func (d *Device) SupportsOp(t *Tensor) bool { return d.ask(t, (*program.Program).Supports) }

// OffloadOp reports whether the op that made t is large enough for the device
// to want it even if its weights must be copied there (ggml_backend_dev_offload_op).
func (d *Device) OffloadOp(t *Tensor) bool { return d.ask(t, (*program.Program).Offloads) }

// ask puts a question to d about a program of t's op alone.
func (d *Device) ask(t *Tensor, question func(*program.Program, int, capi.Device) bool) bool {
	if d.check() != nil {
		return false
	}
	var l lowering
	var p *program.Program
	err := t.locked(func() (err error) {
		if err = l.collect([]*node{t.node}, func(n *node) bool { return n != t.node || n.recipe == recipeForgotten }); err == nil {
			l.describe()
			l.lowered.Lower()
			p, err = program.NewPlan(&l.lowered, program.Target{}).Load(nil)
		}
		return err
	})
	defer p.Free()
	return err == nil && question(p, int(l.index[t.node]), d.device)
}
