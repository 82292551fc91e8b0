package proxy

import (
	"errors"
	"testing"
)

func TestAStoppedProxyKeepsNoCallerWaiting(t *testing.T) {
	p := startWithResponder(t, "")
	if err := p.Shutdown(t.Context()); err != nil {
		t.Fatal(err)
	}
	if _, err := p.Switchover(t.Context(), "c"); !errors.Is(err, errStopped) {
		t.Errorf("a switchover: %v", err)
	}
	if s := p.Status(); !s.Draining || s.Clusters[0].Paused {
		t.Errorf("the status is %+v", s)
	}
	if err := p.Shutdown(t.Context()); err != nil {
		t.Errorf("a second shutdown: %v", err)
	}
}
