package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"time"
)

// setup records what a reader needs to judge or repeat a run.
type setup struct {
	Date       string `json:"date"`
	Processor  string `json:"processor"`
	Cores      int    `json:"cores"`
	Kernel     string `json:"kernel"`
	Go         string `json:"go"`
	Mongoroute string `json:"mongoroute"`
	HAProxy    string `json:"haproxy,omitempty"`
	Rounds     int    `json:"rounds"`
	Duration   string `json:"duration"`
	WarmUp     string `json:"warmUp"`
}

func (r *rig) describe(ctx context.Context) setup {
	processor, err := procField("/proc/cpuinfo", "model name")
	if err != nil {
		processor = runtime.GOARCH
	}
	return setup{
		Date: time.Now().UTC().Format(time.DateOnly), Processor: processor, Cores: len(r.cores),
		Kernel:     firstWords(ctx, 2, "uname", "-sr"),
		Go:         runtime.Version(),
		Mongoroute: firstWords(ctx, 2, r.binary, "version"),
		HAProxy:    firstWords(ctx, 3, r.haproxy, "-v"),
		Rounds:     r.rounds, Duration: r.duration.String(), WarmUp: r.warmUp.String(),
	}
}

// firstWords returns the start of what a program prints; nothing if it does not run.
func firstWords(ctx context.Context, n int, program, arg string) string {
	output, _ := exec.CommandContext(ctx, program, arg).Output()
	words := strings.Fields(string(output))
	return strings.Join(words[:min(n, len(words))], " ")
}

// privateMemory returns a process's resident bytes that no file backs. The
// kernel's memory for its sockets is not among them.
func privateMemory(pid int) (int64, error) {
	field, err := procField(fmt.Sprintf("/proc/%d/smaps_rollup", pid), "Anonymous")
	if err != nil {
		return 0, err
	}
	kibibytes, err := strconv.ParseInt(strings.TrimSuffix(field, " kB"), 10, 64)
	return kibibytes << 10, err
}

// sleeps returns how often a process's threads have given up their core to wait.
func sleeps(pid int) (total int64) {
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/status", pid))
	for _, path := range threads {
		field, _ := procField(path, "voluntary_ctxt_switches") // it may have ended since
		n, _ := strconv.ParseInt(field, 10, 64)
		total += n
	}
	return total
}

func procField(path, name string) (string, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	for line := range strings.Lines(string(text)) {
		if key, value, _ := strings.Cut(line, ":"); strings.TrimSpace(key) == name {
			return strings.TrimSpace(value), nil
		}
	}
	return "", fmt.Errorf("%s has no %s", path, name)
}
