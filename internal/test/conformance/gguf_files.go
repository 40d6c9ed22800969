package conformance

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ggml/ggml/gguf"
)

func init() { registerSuite("gguf", checkGGUFFiles) }

// ggufFacts is what another reader found in a file.
type ggufFacts struct {
	Error       string // why it must be refused
	Version     int
	KVCount     int `json:"kv_count"`
	TensorCount int `json:"tensor_count"`
	Alignment   int
	DataOffset  int `json:"data_offset"`
	Keys        map[string]keyFacts
	Tensors     []tensorFacts
}

type keyFacts struct {
	Type        string
	Value       ordered
	ElementType string `json:"element_type"`
	Length      int
	First, Last []ordered
	Sum         *ordered
	TotalBytes  *int `json:"total_bytes"`
}

type tensorFacts struct {
	Name, Type    string
	Ne            []int
	Offset, Bytes int
	First         []ordered
	Sum           *ordered
	AbsSum        *ordered `json:"abs_sum"`
}

// readText reads a file, without the byte-order mark that an editor may have added.
func readText(path string) ([]byte, error) {
	text, err := os.ReadFile(path)
	return bytes.TrimPrefix(text, []byte("\ufeff")), err
}

// readOptional decodes a JSON file, if it is there.
func readOptional(path string, into any) error {
	text, err := readText(path)
	if errors.Is(err, os.ErrNotExist) {
		return nil
	}
	if err == nil {
		err = json.Unmarshal(text, into)
	}
	return labelled(filepath.Base(path), err)
}

func labelled(label string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", label, err)
}

// checkGGUFFiles counts each file once, with all that the two lists say of it.
func checkGGUFFiles(run *runner, dir string) error {
	var expected struct{ Files map[string]*ggufFacts }
	var greedy greedyList
	if err := cmp.Or(readOptional(filepath.Join(dir, "expected.json"), &expected), readOptional(filepath.Join(dir, "greedy.json"), &greedy)); err != nil {
		return err
	}
	generations := greedy.byModel()
	names := slices.AppendSeq(slices.Collect(maps.Keys(expected.Files)), maps.Keys(generations))
	if len(names) == 0 {
		return errors.New("neither expected.json nor greedy.json names a file")
	}
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		run.check("gguf/"+name, func() error {
			path := filepath.Join(dir, name)
			return errors.Join(expected.Files[name].check(path), run.checkGenerations(path, generations[name]))
		})
	}
	return nil
}

func (want *ggufFacts) check(path string) error {
	if want == nil {
		return nil
	}
	f, err := gguf.Load(path)
	if want.Error != "" && errors.Is(err, gguf.ErrFormat) {
		return nil
	}
	if err != nil {
		return err
	}
	defer f.Close()
	if want.Error != "" {
		return fmt.Errorf("it loads, but should be refused: %s", want.Error)
	}
	const header = "version %d, %d keys, %d tensors, alignment %d, data at %d"
	err = sameText(
		fmt.Sprintf(header, f.Version(), f.NKV(), f.NTensors(), f.Alignment(), f.DataOffset()),
		fmt.Sprintf(header, want.Version, want.KVCount, want.TensorCount, want.Alignment, want.DataOffset))
	meta := f.Metadata()
	for _, key := range slices.Sorted(maps.Keys(want.Keys)) {
		v, _ := meta.Lookup(key)
		err = cmp.Or(err, labelled("key "+key, want.Keys[key].check(v)))
	}
	for _, t := range want.Tensors {
		err = cmp.Or(err, labelled("tensor "+t.Name, t.check(f)))
	}
	return err
}

func sameText(got, want string) error {
	if got != want {
		return fmt.Errorf("got %q, want %q", got, want)
	}
	return nil
}

// sameScalars compares values that are stored, not computed, with their JSON form.
func sameScalars(got []any, want ...ordered) error {
	const lastDigit = 1e-7
	if len(got) != len(want) {
		return fmt.Errorf("got %d values, want %d", len(got), len(want))
	}
	for i, w := range want {
		if err := (&replay{tolerance: lastDigit}).match(got[i], w.value); err != nil {
			return err
		}
	}
	return nil
}

// sameSum compares a sum of terms whose magnitudes add up to scale, if one was recorded.
func sameSum(got, scale float64, want *ordered) error {
	if want == nil {
		return nil
	}
	if w, _ := number(want.value); !near(got, w, 1e-6*scale/(1+math.Abs(w))) {
		return fmt.Errorf("got the sum %v, want %v", got, w)
	}
	return nil
}

func (want keyFacts) check(v gguf.Value) error {
	if want.ElementType == "" {
		return cmp.Or(sameText(v.TypeName(), strings.ToLower(want.Type)), sameScalars([]any{plainValue(v)}, want.Value))
	}
	if err := sameText(v.TypeName(), fmt.Sprintf("[%d]%s", want.Length, strings.ToLower(want.ElementType))); err != nil {
		return err
	}
	var sum, scale float64
	textBytes := 0
	for elem := range v.Elems() {
		switch x := plainValue(elem).(type) {
		case string:
			textBytes += len(x)
		case bool:
			if x {
				sum++
			}
		default:
			n, _ := elem.Float() // an inner array adds nothing
			sum, scale = sum+n, scale+math.Abs(n)
		}
	}
	if want.TotalBytes != nil && textBytes != *want.TotalBytes {
		return fmt.Errorf("got %d bytes of text, want %d", textBytes, *want.TotalBytes)
	}
	all := plainValue(v).([]any)
	return cmp.Or(
		sameScalars(all[:min(len(all), len(want.First))], want.First...),
		sameScalars(all[max(0, len(all)-len(want.Last)):], want.Last...),
		sameSum(sum, scale, want.Sum))
}

func (want tensorFacts) check(f *gguf.File) error {
	info, err := f.TensorInfo(want.Name)
	if err != nil {
		return err
	}
	const entry = "%s%v, %d bytes at %d"
	err = sameText(
		fmt.Sprintf(entry, strings.ToUpper(info.Type.String()), info.Shape, info.Size, info.Offset),
		fmt.Sprintf(entry, want.Type, want.Ne, want.Bytes, want.Offset))
	values, readErr := f.TensorData(want.Name)
	var first []any
	var sum, scale float64
	for i, x := range values {
		if i < len(want.First) {
			first = append(first, x)
		}
		sum, scale = sum+float64(x), scale+math.Abs(float64(x))
	}
	return cmp.Or(err, readErr, sameScalars(first, want.First...), sameSum(sum, scale, want.Sum), sameSum(scale, scale, want.AbsSum))
}
