package main

import (
	"context"
	"slices"
	"strings"
)

// withOtherBuilds gives each binary mongoroute's place, and its targets, in every scenario that has it.
func withOtherBuilds(chosen []scenario, binaries string) []scenario {
	for binary := range strings.FieldsFuncSeq(binaries, func(r rune) bool { return r == ',' }) {
		for i := range chosen {
			chosen[i].addBuild(binary)
		}
	}
	return chosen
}

func (s *scenario) addBuild(binary string) {
	i := slices.IndexFunc(s.contenders, func(c contender) bool { return c.name == mongoroute.name })
	if i < 0 {
		return
	}
	start := s.contenders[i].start
	s.contenders = append(slices.Clip(s.contenders), contender{name: binary, start: func(ctx context.Context, r *rig, s scenario) (*front, error) {
		other := *r
		other.binary = binary
		return start(ctx, &other, s)
	}})
	for _, t := range s.targets {
		if t.of == mongoroute.name {
			t.of = binary
			s.targets = append(slices.Clip(s.targets), t)
		}
	}
}
