package mongotest

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"golang.org/x/sys/unix"
)

func TestAProcessRunsOnlyOnItsCores(t *testing.T) {
	var allowed unix.CPUSet
	must(t, unix.SchedGetaffinity(0, &allowed))
	core := 0
	for !allowed.IsSet(core) {
		core++
	}
	p, err := newProcess("env")
	must(t, err)
	p.args, p.cores = []string{"-i", "nproc"}, []int{core}
	must(t, p.launch())
	<-p.current.Load().done
	if log := p.Log(); log != "1\n" {
		t.Errorf("it saw %q cores", log)
	}
	must(t, p.release())
}

func TestEveryThreadHasStoppedWhenFreezeReturns(t *testing.T) {
	server := Use(t, StartStandalone, Options{})
	awake := regexp.MustCompile(`State:\s+[RSD].*`)
	for round := range 100 {
		must(t, server.Freeze())
		threads, err := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/status", server.Pid()))
		must(t, err)
		if len(threads) < 2 {
			t.Fatalf("the server has the threads %v", threads)
		}
		for _, path := range threads {
			// A thread that was ending is not stopped, and may be gone by now.
			status, _ := os.ReadFile(path)
			if state := awake.Find(status); state != nil {
				t.Fatalf("in round %d, %s says %q", round, path, state)
			}
		}
		must(t, server.Thaw())
	}
}
