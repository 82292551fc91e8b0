//go:build !linux

package main

import (
	"errors"
	"os/exec"
	"time"
)

var errNotLinux = errors.New("the benchmark needs Linux, to pin processes to cores and read their CPU time")

func allowedCores() ([]int, error)                           { return nil, errNotLinux }
func pinSelf([]int) error                                    { return errNotLinux }
func startOnCores(*exec.Cmd, []int) (<-chan struct{}, error) { return nil, errNotLinux }
func cpuTime(int) (time.Duration, error)                     { return 0, errNotLinux }
