package ggml

import (
	"slices"
	"strings"
	"sync"

	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/capi"
)

// Reg is an entry of ggml's registry: one implementation of backends, such as
// "CPU" or "Vulkan", with its devices. Each has one handle, so handles can be compared.
type Reg struct{ reg capi.Reg }

var regHandles sync.Map // of capi.Reg to *Reg

func regHandle(reg capi.Reg) *Reg {
	handle, _ := regHandles.LoadOrStore(reg, &Reg{reg})
	return handle.(*Reg)
}

// regs lists ggml's implementations and ours.
func regs() ([]capi.Reg, error) {
	if _, err := devices(); err != nil {
		return nil, err
	}
	return capi.Regs(), nil
}

// BackendRegCount returns the number of registered implementations (ggml_backend_reg_count).
func BackendRegCount() int {
	all, _ := regs()
	return len(all)
}

// BackendRegGet returns implementation i (ggml_backend_reg_get).
func BackendRegGet(i int) (*Reg, error) {
	all, err := regs()
	if err == nil && (i < 0 || i >= len(all)) {
		err = fault.New(ErrIndex, "the registry has %d entries, so there is no entry %d", len(all), i)
	}
	if err != nil {
		return nil, newError(err)
	}
	return regHandle(all[i]), nil
}

// BackendRegByName returns the implementation with that name in any letter
// case, or ErrNoDevice (ggml_backend_reg_by_name).
func BackendRegByName(name string) (*Reg, error) {
	all, err := regs()
	if err != nil {
		return nil, newError(err)
	}
	i := slices.IndexFunc(all, func(r capi.Reg) bool { return strings.EqualFold(r.Name(), name) })
	if i < 0 {
		return nil, newError(fault.New(ErrNoDevice, "ggml has no backend named %q that runs on this machine", name))
	}
	return regHandle(all[i]), nil
}

// BackendLoad opens a loadable ggml backend and registers its devices
// (ggml_backend_load). It runs the library's code, which must be trusted and
// built for the ggml in use.
func BackendLoad(path string) (*Reg, error) {
	if err := capi.Load(); err != nil {
		return nil, newError(err)
	}
	reg, err := capi.LoadReg(path)
	if err != nil {
		return nil, newError(err)
	}
	return regHandle(reg), nil
}

// BackendLoadAll registers the loadable backends that are installed beside
// ggml, and the one that GGML_BACKEND_PATH names (ggml_backend_load_all). It
// never looks in the current directory. A ggml that has only loadable backends
// needs no call: they are loaded on first use.
func BackendLoadAll() error {
	if err := capi.Load(); err != nil {
		return newError(err)
	}
	capi.LoadRegs(capi.BackendDirs())
	return nil
}

func (r *Reg) check() error {
	if r == nil || r.reg.Nil() {
		return errNil("registry entry")
	}
	return nil
}

// Name returns the implementation's name (ggml_backend_reg_name).
func (r *Reg) Name() string {
	if r.check() != nil {
		return ""
	}
	return r.reg.Name()
}

func (r *Reg) devices() (handles []*Device) {
	if r.check() == nil {
		for _, d := range r.reg.Devices() {
			handles = append(handles, deviceHandle(d))
		}
	}
	return handles
}

// DevCount returns the number of devices that r offers (ggml_backend_reg_dev_count).
func (r *Reg) DevCount() int { return len(r.devices()) }

// DevGet returns device i of r (ggml_backend_reg_dev_get).
func (r *Reg) DevGet(i int) (*Device, error) {
	if err := r.check(); err != nil {
		return nil, newError(err)
	}
	all := r.devices()
	if i < 0 || i >= len(all) {
		return nil, newError(fault.New(ErrIndex, "%s has %d devices, so there is no device %d", r.Name(), len(all), i))
	}
	return all[i], nil
}

// Unload takes r and its devices off the registry (ggml_backend_unload). Its
// library stays in memory, so the handles made from it go on working. The CPU
// cannot be unloaded.
func (r *Reg) Unload() error {
	if err := r.check(); err != nil {
		return newError(err)
	}
	if r.reg == capi.CPUDevice().Reg() {
		return newError(fault.New(ErrUnsupported, "contexts and schedulers need the CPU backend"))
	}
	r.reg.Unregister()
	return nil
}

// Register puts r and its devices back after [Reg.Unload] (ggml_backend_register).
// If they are registered, it does nothing.
func (r *Reg) Register() error {
	if err := r.check(); err != nil {
		return newError(err)
	}
	r.reg.Register()
	return nil
}

// Register puts the one device back after [Reg.Unload]
// (ggml_backend_device_register). If it is registered, it does nothing.
func (d *Device) Register() error {
	if err := d.check(); err != nil {
		return newError(err)
	}
	d.device.Register()
	return nil
}
