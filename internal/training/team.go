package training

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ggml/ggml"
	"github.com/ggml/ggml/internal/base/fault"
)

// Group is ag.Group.
type Group interface {
	Rank() int
	Size() int
	Sum(ctx context.Context, values []float32) error
	Broadcast(ctx context.Context, data []byte) ([]byte, error)
}

// ErrStop ends a run without an error.
var ErrStop = errors.New("training stopped")

// A Team keeps the ranks of a group in step through failures. Each of its collectives
// starts with a small sum of flags, which is the same for all of them. So a rank that
// fails anywhere can meet the others wherever they are, and tell them.
//
// The nil Team is one process alone.
type Team struct {
	group  Group
	broken error // why this rank can reach the others no more
}

// How long a rank waits once its context has ended. The others need the time to
// reach the same step, and the first rank may need much more to save.
var patience, patienceWithFirst = 10 * time.Second, 10 * time.Minute

// NewTeam returns the team of a group.
func NewTeam(group Group) (*Team, error) {
	if group == nil || group.Rank() < 0 || group.Rank() >= group.Size() {
		return nil, fault.Invalid(ggml.ErrFreed, "the group is nil, or this process is not one of its ranks")
	}
	return &Team{group: group}, nil
}

// Rank returns the number of this rank.
func (t *Team) Rank() int {
	if t == nil {
		return 0
	}
	return t.group.Rank()
}

// Size returns the number of ranks.
func (t *Team) Size() int {
	if t == nil {
		return 1
	}
	return t.group.Size()
}

// Share returns this rank's part of a batch of n. The parts are as even as they can
// be with at least `least` in each that has any, and the first ranks have the larger ones.
func (t *Team) Share(n, least int) (from, to int) {
	parts := max(1, min(t.Size(), n/least))
	start := func(rank int) int { return min(n, rank*(n/parts)+min(rank, n%parts)) }
	return start(t.Rank()), start(t.Rank() + 1)
}

// Seed returns a seed of this rank's own. That of the first is the one given.
func (t *Team) Seed(common uint64) uint64 { return common + uint64(t.Rank())*0x9e3779b97f4a7c15 }

// Agree returns nil if no rank has a failure or a context that has ended, and otherwise the same error on all.
func (t *Team) Agree(ctx context.Context, failure error) error {
	if t == nil {
		return failure
	}
	return t.meet(ctx, patience, cmp.Or(failure, ctx.Err()))
}

// Sum adds up values over the ranks, if they [Team.Agree].
func (t *Team) Sum(ctx context.Context, values []float32, failure error) error {
	if err := t.Agree(ctx, failure); err != nil || t == nil {
		return err
	}
	return t.sum(ctx, patience, values)
}

// Broadcast gives every rank's follow what the first rank's lead returns.
func (t *Team) Broadcast(ctx context.Context, lead func() ([]byte, error), follow func([]byte) error) error {
	if t == nil {
		return nil
	}
	var data []byte
	err := t.OnFirst(ctx, func() (err error) {
		data, err = lead()
		return err
	})
	if err != nil {
		return err
	}
	err = t.call(ctx, patience, func(ctx context.Context) (err error) {
		data, err = t.group.Broadcast(ctx, data)
		return err
	})
	if err == nil && t.Rank() != 0 {
		err = follow(data)
	}
	return t.meet(ctx, patience, err)
}

// OnFirst calls f on the first rank, even if ctx has ended, and returns its error on all.
func (t *Team) OnFirst(ctx context.Context, f func() error) (err error) {
	if t.Rank() == 0 {
		err = f()
	}
	if t == nil || t.broken != nil {
		return err
	}
	return t.meet(ctx, patienceWithFirst, err)
}

// Conclude is the last call of each rank, however it got there. Any other collective
// that a rank makes meanwhile fails. It returns the same error on all, or nil if none has one.
func (t *Team) Conclude(ctx context.Context, failure error) error {
	if t == nil {
		return failure
	}
	for {
		concluding, err := t.round(ctx, patience, failure, true)
		if concluding == t.Size() || t.broken != nil {
			return err
		}
		if failure = err; err == nil {
			failure = errEndedEarly
		}
	}
}

var errEndedEarly = &sharedError{fault.New(ggml.ErrShape, "some ranks have finished and others have not; give all the same options")}

func (t *Team) meet(ctx context.Context, wait time.Duration, failure error) error {
	concluding, err := t.round(ctx, wait, failure, false)
	if err == nil && concluding > 0 {
		return errEndedEarly
	}
	return err
}

// round sums the flags. It returns how many ranks are concluding, and the gravest failure.
func (t *Team) round(ctx context.Context, wait time.Duration, failure error, concluding bool) (int, error) {
	flags := []float32{flag(failure != nil), flag(concluding)}
	if err := t.sum(ctx, wait, flags); err != nil {
		return 0, errors.Join(err, besides(failure, err))
	}
	if flags[0] > 0 {
		failure = t.tell(ctx, failure)
	}
	return int(flags[1]), failure
}

// besides returns failure, unless it only repeats why the group is broken.
func besides(failure, broken error) error {
	if errors.Is(failure, broken) || errors.Is(broken, failure) {
		return nil
	}
	return failure
}

func flag(set bool) float32 {
	if set {
		return 1
	}
	return 0
}

// sharedError is a failure that every rank has been told of.
type sharedError struct{ error }

func (e *sharedError) Unwrap() error { return e.error }

// remoteError is the failure of another rank.
type remoteError struct {
	kind error // may be nil
	text string
}

func (e remoteError) Error() string { return e.text }
func (e remoteError) Unwrap() error { return e.kind }

// kinds are the errors that errors.Is finds on other ranks too. The first three ask for a stop, and yield to any other failure.
var kinds = []error{
	ErrStop, context.Canceled, context.DeadlineExceeded,
	ErrDiverged, ggml.ErrShape, ggml.ErrType, ggml.ErrIndex, ggml.ErrNoMemory, ggml.ErrFreed, ggml.ErrStale,
	ggml.ErrNotComputed, ggml.ErrNoGradient, ggml.ErrUnsupported, ggml.ErrNoDevice, ggml.ErrOverlap,
}

const kindsOfStop, mostText = 3, 2048

// tell returns, on every rank, the gravest failure of the lowest rank that has one so grave.
func (t *Team) tell(ctx context.Context, failure error) error {
	kind := slices.IndexFunc(kinds, func(kind error) bool { return errors.Is(failure, kind) })
	gravity := make([]float32, t.Size())
	switch {
	case failure == nil:
	case kind >= 0 && kind < kindsOfStop:
		gravity[t.Rank()] = float32(1 + kind)
	default:
		gravity[t.Rank()] = 1 + kindsOfStop
	}
	if err := t.sum(ctx, patience, gravity); err != nil {
		return err
	}

	// A group broadcasts only from its first rank, so the teller's kind and text travel as a sum with zeros.
	teller, message := slices.Index(gravity, slices.Max(gravity)), make([]float32, 1+mostText)
	if t.Rank() == teller {
		if _, told := errors.AsType[*sharedError](failure); !told && slices.Min(gravity) < gravity[teller] && gravity[teller] > kindsOfStop {
			failure = fmt.Errorf("rank %d: %w", teller, failure)
		}
		text := failure.Error()
		message[0] = float32(kind)
		for i := range min(len(text), mostText) {
			message[1+i] = float32(text[i])
		}
	}
	if err := t.sum(ctx, patience, message); err != nil {
		return err
	}
	var remote remoteError
	if kind := int(message[0]); kind >= 0 && kind < len(kinds) {
		remote.kind = kinds[kind]
	}
	for _, b := range message[1:] {
		if b != 0 {
			remote.text += string([]byte{byte(b)})
		}
	}
	if failure != nil && failure.Error() == remote.text || t.Rank() == teller {
		return &sharedError{failure}
	}
	return &sharedError{remote}
}

func (t *Team) sum(ctx context.Context, wait time.Duration, values []float32) error {
	return t.call(ctx, wait, func(ctx context.Context) error { return t.group.Sum(ctx, values) })
}

// call makes a call of the group, which is given up if it lasts too long after ctx has ended.
func (t *Team) call(ctx context.Context, wait time.Duration, f func(context.Context) error) error {
	if t.broken != nil {
		return t.broken
	}
	patient, giveUp := context.WithCancel(context.WithoutCancel(ctx))
	defer giveUp()
	defer context.AfterFunc(ctx, func() {
		select {
		case <-time.After(wait):
			giveUp()
		case <-patient.Done():
		}
	})()
	if t.broken = f(patient); t.broken != nil && patient.Err() != nil {
		t.broken = fmt.Errorf("%w, and another rank did not answer within %v", ctx.Err(), wait)
	}
	return t.broken
}
