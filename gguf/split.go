package gguf

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
)

// The keys with which llama-gguf-split marks each shard of a model.
const (
	shardKey        = "split.no" // from 0
	shardCountKey   = "split.count"
	tensorCountKey  = "split.tensors.count" // of the whole model
	shardNameFormat = "-%05d-of-%05d.gguf"  // from 1
)

// place returns which of how many shards f is. A whole file is the first of one.
func (f *File) place() (index, count int, err error) {
	meta := &f.header.metadata
	if count, err = meta.Int(shardCountKey); errors.Is(err, ErrNotFound) || err == nil && count <= 1 {
		return 0, 1, nil
	}
	index, indexErr := meta.Int(shardKey)
	if err = cmp.Or(err, indexErr); err != nil || index < 0 || index >= count {
		return 0, 0, formatError("%s and %s do not name a shard", shardKey, shardCountKey)
	}
	return index, count, nil
}

// loadWhole opens the file at path or, if that is a shard, all the shards of its model.
func loadWhole(path string) (*File, error) {
	f, err := loadOne(path)
	if err != nil {
		return nil, err
	}
	index, count, err := f.place()
	if count == 1 {
		return f, nil
	}
	if err = errors.Join(err, f.Close()); err != nil {
		return nil, err
	}
	suffix := fmt.Sprintf(shardNameFormat, index+1, count)
	prefix, ok := strings.CutSuffix(path, suffix)
	if !ok {
		return nil, formatError("it is shard %d of %d of a split model; to find the others, its name must end in %s", index+1, count, suffix)
	}
	whole := new(File)
	for i := 0; i < count && err == nil; i++ {
		name := prefix + fmt.Sprintf(shardNameFormat, i+1, count)
		if err = whole.addShard(name, i, count); err != nil {
			err = fmt.Errorf("shard %d of %d of a split model: %w", i+1, count, named(name, err))
		}
	}
	if want, keyErr := whole.header.metadata.Int(tensorCountKey); err == nil && (keyErr != nil || want != whole.NTensors()) {
		err = formatError("its shards hold %d tensors, which is not what %s says", whole.NTensors(), tensorCountKey)
	}
	if err != nil {
		return nil, errors.Join(err, whole.Close())
	}
	for _, key := range []string{shardKey, shardCountKey, tensorCountKey} {
		whole.header.metadata.Delete(key)
	}
	return whole, nil
}

// addShard adds the tensors of the next shard. The first also has the metadata.
func (f *File) addShard(path string, index, count int) error {
	part, err := loadOne(path)
	if err != nil {
		return err
	}
	f.shards = append(f.shards, part.shards...)
	if i, n, err := part.place(); err != nil || i != index || n != count {
		return cmp.Or(err, formatError("it says that it is shard %d of %d", i+1, n))
	}
	if index == 0 {
		f.header, f.shardOf = part.header, map[string]int{}
		return nil
	}
	h := &f.header
	if total, _ := part.header.metadata.Lookup(tensorCountKey); total != h.metadata.values[tensorCountKey] {
		return formatError("it belongs to another model: its %s differs", tensorCountKey)
	}
	if len(h.tensors)+part.NTensors() > MaxTensors {
		return formatError("the model is past the limit of %d tensors", MaxTensors)
	}
	for _, t := range part.header.tensors {
		if _, twice := h.byName[t.Name]; twice {
			return tensorError(t.Name, formatError("it occurs twice"))
		}
		h.byName[t.Name], f.shardOf[t.Name] = len(h.tensors), index
		h.tensors = append(h.tensors, t)
	}
	return nil
}
