package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"syscall"
)

// A process is a running worker. It is held stopped between requests, so that
// its spinning threads take nothing from the contender that is being timed.
type process struct {
	cmd      *exec.Cmd
	requests io.WriteCloser
	replies  *json.Decoder
}

// start launches a worker and returns its report on a first run.
func start(who contender, in inputs, caseName string) (*process, reply, error) {
	cmd := exec.Command(who.command[0], slices.Concat(who.command[1:], in.flags(), []string{caseName})...)
	cmd.Env = append(os.Environ(), who.env...)
	cmd.Stderr = os.Stderr
	// Should the driver die, the system hangs up on a stopped process group of its own.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	requests, inErr := cmd.StdinPipe()
	replies, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr); err != nil {
		return nil, reply{}, err
	}
	if err := cmd.Start(); err != nil {
		return nil, reply{}, err
	}
	p := &process{cmd, requests, json.NewDecoder(replies)}
	first, err := p.await()
	if err != nil {
		_, exit := p.finish()
		return nil, reply{}, errors.Join(err, exit)
	}
	return p, first, nil
}

func (p *process) await() (r reply, err error) {
	if err := p.replies.Decode(&r); err != nil {
		return r, fmt.Errorf("no reply from the worker: %w", err)
	}
	return r, p.cmd.Process.Signal(syscall.SIGSTOP)
}

// time returns the seconds that a run takes, on average over so many.
func (p *process) time(runs int) (float64, error) {
	r, err := p.ask(runs)
	return r.Seconds, err
}

func (p *process) ask(request int) (reply, error) {
	if err := p.cmd.Process.Signal(syscall.SIGCONT); err != nil {
		return reply{}, err
	}
	if _, err := fmt.Fprintln(p.requests, request); err != nil {
		return reply{}, err
	}
	return p.await()
}

// finish ends the worker and returns the most memory that it held.
func (p *process) finish() (peakBytes int64, err error) {
	if err := errors.Join(p.requests.Close(), p.cmd.Process.Signal(syscall.SIGCONT), p.cmd.Wait()); err != nil {
		return 0, err
	}
	peak := p.cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss
	if runtime.GOOS == "darwin" {
		return peak, nil
	}
	return peak << 10, nil
}
