package plan

// Dependencies returns, for each step, the earlier steps that it must wait for,
// leaving out those that it waits for through others. Steps that touch no common
// memory are free to run at once.
func (p Program) Dependencies() [][]int {
	// Steps are compared within windows, and each window waits for the whole of the last.
	const window = 64
	after := make([][]int, len(p.Steps))
	var lastEnds []int
	for base := 0; base < len(p.Steps); base += window {
		steps := p.Steps[base:min(base+window, len(p.Steps))]
		var ancestors [window]uint64
		var awaited uint64
		for i := range steps {
			for j := i - 1; j >= 0; j-- {
				if ancestors[i]>>j&1 == 0 && steps[i].conflicts(&steps[j]) {
					ancestors[i] |= ancestors[j] | 1<<j
					after[base+i] = append(after[base+i], base+j)
				}
			}
			if ancestors[i] == 0 {
				after[base+i] = lastEnds
			}
			awaited |= ancestors[i]
		}
		lastEnds = nil
		for i := range steps {
			if awaited>>i&1 == 0 {
				lastEnds = append(lastEnds, base+i)
			}
		}
	}
	return after
}

func (s *Step) conflicts(other *Step) bool {
	shareWorkspace := s.Kernel == "" && other.Kernel == "" && s.Workspace == other.Workspace
	return shareWorkspace || anyOverlap(s.writes[:], other.writes[:]) ||
		anyOverlap(s.writes[:], other.reads[:]) || anyOverlap(s.reads[:], other.writes[:])
}

func anyOverlap(these, those []extent) bool {
	for _, a := range these {
		for _, b := range those {
			if a.overlaps(b) {
				return true
			}
		}
	}
	return false
}
