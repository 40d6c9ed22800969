package ggml

import (
	"fmt"
	"io"
	"strings"

	"github.com/ggml/ggml/internal/base/fault"
)

const vulkanName = "Vulkan"

// VulkanListDevices returns the devices of ggml's Vulkan backend
// (ggml_vulkan_list_devices). There are none if ggml was built without it or
// the machine has no driver.
func VulkanListDevices() []*Device {
	reg, _ := BackendRegByName(vulkanName) // nil has no devices
	return reg.devices()
}

// VulkanAvailable reports whether there is a Vulkan device (ggml_vulkan_available).
func VulkanAvailable() bool { return VulkanDeviceCount() > 0 }

// VulkanDeviceCount returns the number of Vulkan devices (ggml_vulkan_device_count).
func VulkanDeviceCount() int { return len(VulkanListDevices()) }

func vulkanDevice(i int) (*Device, error) {
	all := VulkanListDevices()
	if i < 0 || i >= len(all) {
		return nil, newError(fault.New(ErrNoDevice, "there are %d Vulkan devices, so there is no device %d", len(all), i))
	}
	return all[i], nil
}

// VulkanDeviceDescription returns the name of a Vulkan device's hardware, or
// ErrNoDevice (ggml_vulkan_device_description).
func VulkanDeviceDescription(device int) (string, error) {
	d, err := vulkanDevice(device)
	return d.Description(), err
}

// VulkanDeviceMemory returns the bytes of a Vulkan device's memory, or
// ErrNoDevice (ggml_vulkan_device_memory).
func VulkanDeviceMemory(device int) (free, total int, err error) {
	d, err := vulkanDevice(device)
	if err != nil {
		return 0, 0, err
	}
	return d.Memory()
}

// VulkanDeviceCaps returns the abilities of a Vulkan device, or ErrNoDevice
// (ggml_vulkan_device_caps). They are those that any device reports: ggml does
// not publish the subgroup and matrix details that ggmlR's fork of it does.
func VulkanDeviceCaps(device int) (DeviceCaps, error) {
	d, err := vulkanDevice(device)
	if err != nil {
		return DeviceCaps{}, err
	}
	p, err := d.GetProps()
	return p.Caps, err
}

// VulkanInit opens a backend on a Vulkan device, or returns ErrNoDevice (ggml_vulkan_init).
func VulkanInit(device int) (*Backend, error) {
	d, err := vulkanDevice(device)
	if err != nil {
		return nil, err
	}
	return d.Init("")
}

// VulkanIsBackend reports whether b runs on a Vulkan device (ggml_vulkan_is_backend).
func (b *Backend) VulkanIsBackend() bool {
	return b.check() == nil && regHandle(b.device.Reg()).Name() == vulkanName
}

// VulkanStatus writes the number of Vulkan devices and a line about each (ggml_vulkan_status).
func VulkanStatus(w io.Writer) error {
	all := VulkanListDevices()
	var text strings.Builder
	fmt.Fprintf(&text, "Vulkan devices: %d\n", len(all))
	for _, d := range all {
		p := d.device.Props()
		fmt.Fprintf(&text, "%s: %s, %d of %d MiB free\n", d.Name(), d.Description(), p.MemoryFree>>20, p.MemoryTotal>>20)
	}
	return writeText(w, text.String())
}
