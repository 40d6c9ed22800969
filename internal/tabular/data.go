package tabular

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"slices"

	"github.com/ggml/ggml/internal/base/room"
)

// minRows is the size of the smallest table: one row to test on, and four to learn from.
const minRows = 5

// Options says how to read a table for training.
type Options struct {
	Target string
	Seed   uint64 // chooses the test rows, the first weights and the order of training
	// Kinds overrules the decision on the named columns, which may include the target.
	Kinds   map[string]Kind
	Missing []string // further ways to say that there is no value
	Decimal Decimal
}

// Data is an encoded table, with a fifth of its rows held out.
type Data struct {
	*Schema
	Train, Test []int // the rows of each part, in a shuffled order
	Unlabelled  int   // rows that were passed over for lack of a target
	Footer      int   // the line from which on the file has totals and no data, or 0

	seed     uint64
	encoded  []float32 // row after row
	targets  []float32
	checksum uint32 // of the encoded table
}

func (d *Data) row(i int) []float32 { return d.encoded[i*len(d.inputs):][:len(d.inputs)] }

// Read reads a CSV file. It goes through it three times, and never holds its text: to count and divide
// the rows, to learn the schema from the training rows alone, and to encode. A known schema is used as it is.
func Read(ctx context.Context, path string, opts Options, known *Schema) (*Data, error) {
	info, err := os.Stat(path) // before opening, which would block on a named pipe
	if err == nil && !info.Mode().IsRegular() {
		err = fmt.Errorf("%s is not a regular file; a table is read several times, so save it as one", path)
	}
	if err != nil {
		return nil, err
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	s := source{ctx, file, opts, &Data{Schema: known, seed: opts.Seed}}
	if known == nil {
		s.Schema = &Schema{Missing: opts.Missing}
	}
	if err = s.divide(); err == nil && known == nil {
		err = s.profile()
	}
	if err == nil {
		err = s.encode()
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return s.Data, nil
}

// A source is a file on its way to being Data.
type source struct {
	ctx  context.Context
	file io.ReadSeeker
	opts Options
	*Data
}

// open starts a pass, and returns the place of the target.
func (s source) open() (r *reader, target int, err error) {
	if _, err := s.file.Seek(0, io.SeekStart); err != nil {
		return nil, 0, err
	}
	if r, err = newReader(s.file, []string{s.opts.Target}, s.opts.Decimal); err != nil {
		return nil, 0, err
	}
	if s.opts.Target == "" {
		return nil, 0, fmt.Errorf("name the column to predict with --target; the columns are %s", quotedList(r.header))
	}
	places, err := findColumns(r.header, []string{s.opts.Target})
	if err != nil {
		return nil, 0, err
	}
	return r, places[0], nil
}

// eachRow calls use for each row that has a target, and returns their number.
func (s source) eachRow(r *reader, target int, use func(row int) error) (rows int, err error) {
	known := len(s.Train) + len(s.Test)
	for s.Unlabelled = 0; err == nil; {
		switch err = r.next(); {
		case err != nil:
		case s.isMissing(r.cells[target]), r.isNote(r.cells):
			s.Unlabelled++
		case known > 0 && rows == known:
			err = errChanged
		default:
			err = use(rows)
			rows++
		}
		if err == nil && (rows+s.Unlabelled)%1024 == 0 {
			err = s.ctx.Err()
		}
	}
	if err = ignoreEOF(err); err == nil && rows < known {
		err = errChanged
	}
	return rows, err
}

var errChanged = errors.New("the file changed while it was being read")

func (s source) divide() error {
	r, target, err := s.open()
	if err != nil {
		return err
	}
	var sums tally
	rows, err := s.eachRow(r, target, func(int) error {
		sums.add(r, target)
		return nil
	})
	if err := cmp.Or(err, sums.atTotal); err != nil {
		return err
	}
	s.Footer = r.footer
	if rows < minRows {
		return fmt.Errorf("%d rows have a value of %.80q, and at least %d are needed", rows, r.header[target], minRows)
	}
	if err := room.Check(rows, 8+4*len(r.header)); err != nil {
		return err
	}
	order := rand.New(rand.NewPCG(s.seed, 0)).Perm(rows)
	held := (rows + 2) / 5
	s.Test, s.Train = order[:held:held], order[held:]
	return nil
}

func (s source) profile() error {
	r, target, err := s.open()
	if err != nil {
		return err
	}
	kinds, err := s.overruled(r.header, target)
	if err != nil {
		return err
	}
	// Counting the values of every column takes a bounded amount of memory.
	const shared, atLeast, atMost = 1 << 20, 64, 1 << 14
	profiles := make([]*profile, len(r.header))
	for i, name := range r.header {
		profiles[i] = &profile{name: name, levels: map[string]*level{}, room: min(max(shared/len(r.header), atLeast), atMost)}
	}
	profiles[target].room = atMost
	held := make([]bool, len(s.Train)+len(s.Test))
	for _, row := range s.Test {
		held[row] = true
	}
	rows, err := s.eachRow(r, target, func(row int) (err error) {
		for i := 0; i < len(profiles) && !held[row] && err == nil; i++ {
			if kinds[i] != LeftOut {
				err = profiles[i].add(s.Schema, r, i)
			}
		}
		return err
	})
	if err != nil {
		return err
	}
	return s.learn(profiles, target, rows+s.Unlabelled, kinds)
}

// overruled returns the user's decisions by the place of their columns.
func (s source) overruled(header []string, target int) (map[int]Kind, error) {
	names := slices.Sorted(maps.Keys(s.opts.Kinds))
	places, err := findColumns(header, names)
	if err != nil {
		return nil, err
	}
	kinds := map[int]Kind{}
	for i, place := range places {
		kinds[place] = s.opts.Kinds[names[i]]
	}
	if kinds[target] == LeftOut {
		return nil, fmt.Errorf("the target %.80q cannot be left out", header[target])
	}
	return kinds, nil
}

func (s source) encode() error {
	r, target, err := s.open()
	if err != nil {
		return err
	}
	places, err := findColumns(r.header, s.InputNames())
	if err != nil {
		return err
	}
	rows := len(s.Train) + len(s.Test)
	all, err := room.Make[float32](rows, len(places)+1)
	if err != nil {
		return err
	}
	s.targets, s.encoded = all[:rows:rows], all[rows:rows]
	_, err = s.eachRow(r, target, func(row int) (err error) {
		if s.targets[row], err = s.Schema.encode(&s.Target, r.cell(target)); err != nil {
			return r.blame(target, err)
		}
		if s.hasUnseenClass(row) && isAmong(placeholders, r.cells[target]) {
			s.targets[row] = float32(math.NaN())
		}
		s.encoded, err = s.encodeRow(s.encoded, r, places)
		return err
	})
	if err != nil {
		return err
	}
	// Only now is it known that a placeholder in the target is no class.
	lacksTarget := func(row int) bool { return math.IsNaN(float64(s.targets[row])) }
	s.Train, s.Test = slices.DeleteFunc(s.Train, lacksTarget), slices.DeleteFunc(s.Test, lacksTarget)
	if s.Unlabelled += rows - len(s.Train) - len(s.Test); len(s.Test) == 0 || len(s.Train) < minRows-1 {
		return fmt.Errorf("too few rows have a value of %.80q", s.Target.Name)
	}
	sum := crc32.NewIEEE()
	for part := range slices.Chunk(all, 1<<14) {
		err = errors.Join(err, binary.Write(sum, binary.LittleEndian, part))
	}
	s.checksum = sum.Sum32()
	return err
}
