package wire

import "testing"

func TestTheHandshakeSaysThatOverloadLabelsAreHonoured(t *testing.T) {
	if got, _ := Handshake("").Lookup("backpressure").StringValueOK(); got != "2" {
		t.Errorf("backpressure is %q", got)
	}
}
