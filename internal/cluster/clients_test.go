package cluster

import (
	"net/netip"
	"testing"
)

func TestAClientIsRefusedByTheLimitThatItMeets(t *testing.T) {
	for name, test := range map[string]struct {
		limit, descriptors int
		err                string
	}{
		"there is room":       {2, 2, ""},
		"the configured":      {1, 2, "limits.maxClients is 1"},
		"the open-file limit": {2, 1, "open-file limit"},
	} {
		t.Run(name, func(t *testing.T) {
			var c ClientCounts
			wantError(t, c.Enter(test.limit, test.descriptors), "")
			wantError(t, c.Enter(test.limit, test.descriptors), test.err)
			c.Leave(netip.Addr{})
			wantError(t, c.Enter(test.limit, test.descriptors), "") // the one that was refused has kept no place
		})
	}
}

func TestEachAddressHasItsOwnAllowanceAndAUnixSocketNeedsNone(t *testing.T) {
	var c ClientCounts
	busy, other, unix := netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("192.0.2.2"), netip.Addr{}
	entered := []netip.Addr{busy, busy, other, unix, unix, unix}
	for _, address := range entered {
		wantError(t, c.Enter(10, 10), "")
		wantError(t, c.Identify(address, 2), "")
	}
	wantError(t, c.Identify(busy, 2), "limits.maxClientsPerAddress is 2")
	for _, address := range entered {
		c.Leave(address)
	}
	if c.Count() != 0 || len(c.byAddress) != 0 {
		t.Errorf("%d clients are left, and the addresses %v", c.Count(), c.byAddress)
	}
}

func TestTheOpenFileLimitIsSharedWithTheMembersOfTheMoment(t *testing.T) {
	scenario(t, "one joins and leaves", setURI, func(r *rig) {
		r.Instance.FileLimit = func() int { return 1024 }
		members := r.View().Description.Servers
		before := r.Instance.ShareDescriptors()
		r.discover(append(members[:3:3], unknown("d:1"))...)
		joined := r.Instance.ShareDescriptors()
		r.discover(members...)
		if left := r.Instance.ShareDescriptors(); joined >= before || left != before {
			r.Errorf("there was room for %d clients, then for %d, and then for %d", before, joined, left)
		}
	})
}
