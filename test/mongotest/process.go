package mongotest

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync/atomic"
	"syscall"
	"time"
)

var errExited = errors.New("the process exited")

// process is a program with a port, a folder and a log, all of which outlast a restart.
type process struct {
	port    *Port
	dir     *scratch
	program string
	args    []string
	env     []string
	cores   []int
	ready   func(context.Context) error

	current atomic.Pointer[execution]
	frozen  atomic.Bool
}

// execution is one run of a process. err may be read once done is closed.
type execution struct {
	cmd  *exec.Cmd
	done chan struct{}
	err  error
}

func newProcess(program string) (*process, error) {
	port, err := ReservePort()
	if err != nil {
		return nil, err
	}
	dir, err := newScratch()
	if err != nil {
		return nil, errors.Join(err, port.Close())
	}
	return &process{port: port, dir: dir, program: program}, nil
}

func (p *process) String() string { return filepath.Base(p.program) + " on " + p.port.Address }

// Log returns all that the program has printed, over all its runs.
func (p *process) Log() string {
	log, err := os.ReadFile(p.logPath())
	if err != nil {
		return err.Error()
	}
	return string(log)
}

// LogTail returns the end of Log, which is where the cause of a failure will be.
func (p *process) LogTail() string { return tail(p.Log()) }

func (p *process) logPath() string { return filepath.Join(p.dir.path, "log") }

// Pid returns the id of the latest run.
func (p *process) Pid() int { return p.current.Load().cmd.Process.Pid }

// Signal sends a signal to the latest run.
func (p *process) Signal(signal os.Signal) error { return p.current.Load().cmd.Process.Signal(signal) }

// Running reports whether the program has started and not exited. A frozen one is running.
func (p *process) Running() bool {
	run := p.current.Load()
	if run == nil {
		return false
	}
	select {
	case <-run.done:
		return false
	default:
		return true
	}
}

// Start runs a stopped or killed program again, on the same port and data, and waits until it serves.
func (p *process) Start(ctx context.Context) error {
	if p.Running() {
		return fmt.Errorf("%v is running already", p)
	}
	if err := p.launch(); err != nil {
		return err
	}
	err := Wait(ctx, p.String(), func(ctx context.Context) error {
		if !p.Running() {
			return fmt.Errorf("%w (%v)", errExited, p.current.Load().cmd.ProcessState)
		}
		return p.ready(ctx)
	})
	if err != nil {
		return fmt.Errorf("%w:\n%s", err, p.LogTail())
	}
	return nil
}

// accepts is the readiness of a program that serves as soon as it listens.
func (p *process) accepts(ctx context.Context) error {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", p.port.Address)
	if err != nil {
		return err
	}
	return conn.Close()
}

func (p *process) launch() error {
	log, err := os.OpenFile(p.logPath(), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	run := &execution{cmd: exec.Command(p.program, p.args...), done: make(chan struct{})}
	run.cmd.Stdout, run.cmd.Stderr = log, log
	run.cmd.Env = append(os.Environ(), p.env...)
	run.cmd.SysProcAttr = childAttributes()
	started := make(chan error)
	go run.supervise(p.cores, started)
	if err := <-started; err != nil {
		return err
	}
	p.frozen.Store(false)
	p.current.Store(run)
	return nil
}

// supervise keeps its thread while the child lives, because the kernel kills the child when that thread ends.
// A child inherits the thread's cores from its start, and so sizes itself by them.
func (e *execution) supervise(cores []int, started chan<- error) {
	runtime.LockOSThread()
	var err error
	if cores == nil {
		defer runtime.UnlockOSThread()
	} else {
		err = PinThread(0, cores) // still locked, the thread ends with this goroutine
	}
	if err == nil {
		err = e.cmd.Start()
	}
	started <- err
	if err == nil {
		e.err = e.cmd.Wait()
		close(e.done)
	}
}

// Kill ends the program with SIGKILL, and returns once it is gone.
func (p *process) Kill() {
	if run := p.current.Load(); run != nil {
		_ = run.cmd.Process.Kill() // fails only if it has exited
		<-run.done
	}
}

// Stop ends the program with SIGTERM, and reports an unclean exit, also an earlier one.
func (p *process) Stop() error {
	run := p.current.Load()
	_ = p.Thaw() // these two fail only if it has exited
	_ = p.Signal(syscall.SIGTERM)
	select {
	case <-run.done:
	case <-time.After(waitTimeout):
		p.Kill()
		return fmt.Errorf("%v ignored SIGTERM for %v:\n%s", p, waitTimeout, p.LogTail())
	}
	if run.err != nil {
		return fmt.Errorf("%v: %w:\n%s", p, run.err, p.LogTail())
	}
	return nil
}

// Restart is Stop, then Start.
func (p *process) Restart(ctx context.Context) error {
	if err := p.Stop(); err != nil {
		return err
	}
	return p.Start(ctx)
}

// Freeze suspends the program with SIGSTOP: its sockets stay open, and are silent once this returns.
func (p *process) Freeze() error {
	p.frozen.Store(true)
	if err := p.Signal(syscall.SIGSTOP); err != nil {
		return err
	}
	return awaitStop(p.Pid())
}

// Thaw undoes Freeze.
func (p *process) Thaw() error {
	p.frozen.Store(false)
	return p.Signal(syscall.SIGCONT)
}

func (p *process) responsive() bool { return p.Running() && !p.frozen.Load() }

func (p *process) release() error {
	p.Kill()
	return errors.Join(p.dir.remove(), p.port.Close())
}
