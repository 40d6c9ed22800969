package nn

// DeferReading makes a compiled model train as it does on a GPU, without waiting for each batch's loss.
func (m *Model) DeferReading() { m.net.defersReading = true }
