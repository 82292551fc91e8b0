package config

import (
	"fmt"
	"testing"

	"github.com/mongoroute/mongoroute/test/mongotest"
)

func TestSharedRightsAreOfferedOnlyWhereTheConfigAcceptsThat(t *testing.T) {
	authority, err := mongotest.NewAuthority(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	own, err := authority.Issue("proxy")
	if err != nil {
		t.Fatal(err)
	}
	open := "address: ':1', "
	for listener, allowed := range map[string]bool{
		"address: '127.0.0.1:1'":        true,
		"address: '[::1]:1'":            true,
		"address: 'localhost:1'":        true,
		"address: 'unix:/run/m.sock'":   true,
		open + "acceptSharedRisk: true": true,
		open + fmt.Sprintf("tls: {certificate: '%s', clientCA: '%s'}", own.File, authority.File): true,

		open:                    false,
		"address: '10.0.0.1:1'": false,
		"address: '127.0.0.1:1', proxyProtocolFrom: [127.0.0.1]": false,
		open + fmt.Sprintf("tls: {certificate: '%s'}", own.File): false,
	} {
		_, err := Parse("c.yaml", []byte("clusters: [{name: a, uri: 'mongodb://u:SECRET@a', auth: {mode: shared}}]\nlisteners: [{"+listener+"}]"))
		if !allowed {
			wantFault(t, err, "acceptSharedRisk: true")
		} else if err != nil {
			t.Errorf("%s: %v", listener, err)
		}
	}
}

func TestAModeMustFitItsURIAndItsList(t *testing.T) {
	const ann = "{name: ann, password: SECRET}"
	for cluster, want := range map[string]string{
		"uri: 'mongodb://a', auth: {mode: lookup}":                                  "lookup needs an account",
		"uri: 'mongodb://a', auth: {mode: shared}":                                  "shared needs an account",
		"uri: 'mongodb://u:SECRET@a', auth: {mode: none}":                           "none does not use the URI's account",
		"uri: 'mongodb://a', auth: {mode: users}":                                   "users needs a list",
		"uri: 'mongodb://a', auth: {users: [" + ann + "]}":                          "only in mode users",
		"uri: 'mongodb://a', auth: {mode: users, users: [" + ann + "," + ann + "]}": "has this name, database and password too",
	} {
		_, err := Parse("c.yaml", []byte("clusters: [{name: a, "+cluster+"}]"))
		wantFault(t, err, want)
	}
}
