package ggml

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml/internal/ops"
	"github.com/ggml/ggml/internal/test/opcases"
)

func TestSweepOfTypesAndLayouts(t *testing.T) {
	inChildProcess(t, func() {
		s := newSweep(t)
		types := []Type{TypeF32, TypeF16, TypeBF16, TypeI32, TypeI16, TypeI8, TypeF64, TypeQ4_0, TypeQ8_0}
		for _, call := range opcases.OfShape([4]int{32, 3, 2, 2}) {
			s.checkTypes(call, types, layoutsOf(len(call.In)))
		}
		for fn := ops.FnNone + 1; fn < ops.NumFns; fn++ {
			// A view names memory and not elements, so it has no counterpart on another layout.
			// Package recurrent tests the nodes that plain ggml cannot run.
			assert.True(t, s.computed[fn] > 0 || fn == ops.FnView4D || fn.NeedsAccelerator(), "the sweep never computed %v", fn)
		}
	})
}

// Dimensions of 1 have strides that ggml's predicates overlook, and those of 0 are divisors.
func TestSweepOfThinAndEmptyShapes(t *testing.T) {
	inChildProcess(t, func() {
		s := newSweep(t)
		for _, ne := range [][4]int{{1, 3, 2, 2}, {6, 1, 2, 2}, {6, 3, 1, 2}, {6, 1, 1, 2}, {0, 3, 2, 2}, {6, 0, 2, 2}, {6, 3, 0, 2}, {6, 3, 2, 0}} {
			for _, call := range opcases.OfShape(ne) {
				s.checkTypes(call, []Type{TypeF32}, layoutsOf(len(call.In)))
			}
		}
	})
}

// Kernels tile, pack and split their work only from a certain size.
func TestSweepOfLargerShapes(t *testing.T) {
	inChildProcess(t, func() {
		s := newSweep(t)
		for _, call := range opcases.OfShape([4]int{64, 67, 2, 1}) {
			s.checkTypes(call, []Type{TypeF32, TypeF16, TypeQ8_0}, [][ops.MaxOperands]int{{}, {0, 1}, {4, 4, 4}})
		}
	})
}

func TestSweepOfBlockFormats(t *testing.T) {
	inChildProcess(t, func() {
		s := newSweep(t)
		for _, call := range opcases.OfShape([4]int{256, 2, 1, 1}) {
			if takesBlocks(call.Fn) {
				s.checkTypes(call, blockFormats(), [][ops.MaxOperands]int{{4}})
			}
		}
	})
}

func blockFormats() (types []Type) {
	for typ := range Type(64) {
		if typ.IsQuantized() {
			types = append(types, typ)
		}
	}
	return types
}

// Kernels that sort, quantize or look up tables by value must survive any value.
func TestSweepOfNonFiniteData(t *testing.T) {
	inChildProcess(t, func() {
		s, random := newSweep(t), rand.New(rand.NewPCG(3, 4))
		inf := float32(math.Inf(1))
		extremes := []float32{float32(math.NaN()), inf, -inf, math.MaxFloat32, -math.MaxFloat32, 1e-45, 1e-38, 0, 1}
		for _, call := range opcases.OfShape([4]int{256, 9, 1, 1}) {
			types, mask := []Type{TypeF32}, 0b1
			if call.Fn == ops.FnCpy {
				mask = 0b10
			}
			if takesBlocks(call.Fn) {
				types = append(types, blockFormats()...)
			}
			for _, typ := range types {
				v, _ := s.typed(call, typ, mask)
				for i, operand := range v.types {
					if operand != TypeF32 {
						continue
					}
					values := make([]float32, len(v.data[i])/operand.Size())
					for k := range values { // rows of one extreme, of two neighbours, and so on
						values[k] = extremes[(k/256+random.IntN(1+k%256/32))%len(extremes)]
					}
					v.data[i] = bytesOf(values)
				}
				s.survive(v)
			}
		}
	})
}

// survive runs v on each threaded backend, if it is accepted.
func (s *sweep) survive(v variant) {
	fmt.Println(v)
	for _, backend := range s.threaded {
		require.NoError(s.t, s.c.Reset())
		if call, ok := s.build(s.c, v); ok {
			require.NoError(s.t, s.compute(backend, call), v)
		}
	}
}

func takesBlocks(fn ops.Fn) bool {
	return slices.Contains([]ops.Op{ops.OpAdd, ops.OpDup, ops.OpCont, ops.OpCpy, ops.OpGetRows, ops.OpSetRows,
		ops.OpMulMat, ops.OpMulMatID, ops.OpOutProd, ops.OpFlashAttnExt}, fn.Op())
}

// Each sound call is spoiled in one argument or dimension, and must be refused or run.
func TestSweepOfBadArguments(t *testing.T) {
	inChildProcess(t, func() {
		s, random := newSweep(t), rand.New(rand.NewPCG(1, 2))
		wild := []int{-1, 0, 1, 2, 3, 5, 8, 40, 1 << 31, 1<<31 - 1, -1 << 31, 1<<32 + 1, math.MaxInt, math.MinInt}
		wildFloats := []float32{-1, 0, 1, 3}
		for _, sound := range opcases.OfShape([4]int{6, 3, 2, 2}) {
			if sound.Fn.Op() == ops.OpCustom && len(sound.In) > 2 || sound.Fn == ops.FnGather {
				continue // a sparse pattern is checked when it is made
			}
			for range 30 {
				call := sound
				call.In = slices.Clone(sound.In)
				switch k := random.IntN(len(call.In) + 3); {
				case k < len(call.In):
					call.In[k].Ne[random.IntN(4)] = random.IntN(8)
					if call.In[k].Ints != nil {
						call.In[k] = opcases.Counting(5, call.In[k].Ne[:]...)
					}
				case k == len(call.In):
					call.Args.Floats[random.IntN(3)] = wildFloats[random.IntN(len(wildFloats))]
				default:
					call.Args.Ints[random.IntN(9)] = wild[random.IntN(len(wild))]
				}
				if v, ok := s.typed(call, TypeF32, 0); ok {
					s.check(v, [][ops.MaxOperands]int{{}})
				}
			}
		}
	})
}

// eachSoundCall calls f with every F32 case that is accepted, and its result.
func (s *sweep) eachSoundCall(f func(v variant, want []float32)) {
	for _, call := range opcases.OfShape([4]int{6, 3, 2, 2}) {
		v, _ := s.typed(call, TypeF32, 0)
		if want, ok := s.reference(v); ok {
			f(v, want)
		}
	}
}

// An allocator stores a result over an operand that is no longer needed, which not every kernel can bear.
func TestSweepUnderAnAllocator(t *testing.T) {
	inChildProcess(t, func() {
		s := newSweep(t)
		allocator, err := GallocrNew()
		require.NoError(t, err)
		defer allocator.Free()
		c, err := Init(1<<20, NoAlloc())
		require.NoError(t, err)
		defer c.Free()
		s.eachSoundCall(func(v variant, want []float32) {
			for name, backend := range s.threaded {
				for temporary := range v.In {
					require.NoError(t, c.Reset())
					in := make([]*Tensor, len(v.In))
					for i, o := range v.In {
						in[i] = sweepLayouts[0].lay(t, s.c, v.types[i], o.Ne, v.data[i]).view
					}
					in[temporary] = c.Dup(in[temporary])
					y := c.Dup(c.apply(v.Fn, v.Args, in...))
					g, err := c.BuildForwardExpand(y)
					require.NoError(t, errors.Join(err, allocator.AllocGraph(g), backend.GraphCompute(g)), v)
					s.expect(built{variant: v, result: y}, fmt.Sprintf("%s, with operand %d temporary", name, temporary), want)
				}
			}
		})
	})
}

func TestSweepInADynamicContext(t *testing.T) {
	inChildProcess(t, func() {
		s := newSweep(t)
		c, err := Init(0, Dynamic(s.threaded["accelerator on"]))
		require.NoError(t, err)
		defer c.Free()
		s.eachSoundCall(func(v variant, want []float32) {
			for _, v.layouts = range layoutsOf(len(v.In)) {
				if call, ok := s.build(c, v); ok {
					s.expect(call, "dynamic", want)
				}
			}
		})
	})
}
