package capi

import "sync/atomic"

// Sticky keeps the first failure of calls that have no way to return one.
type Sticky struct{ first atomic.Pointer[error] }

// Note records err, unless it is nil or an earlier failure has not been taken yet.
func (s *Sticky) Note(err error) {
	if err != nil {
		kept := err
		s.first.CompareAndSwap(nil, &kept)
	}
}

// Take returns and clears the failure.
func (s *Sticky) Take() error {
	if err := s.first.Swap(nil); err != nil {
		return *err
	}
	return nil
}

// TransferFailure is where our own devices leave the failure of a call on a buffer or an event.
var TransferFailure Sticky
