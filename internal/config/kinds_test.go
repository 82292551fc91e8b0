package config

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"
)

// everyKind has the kinds of key that the decoder offers.
type everyKind struct {
	On       bool           `key:"on" default:"true"`
	Buffer   Size           `key:"buffer" default:"64MiB" min:"1KiB"`
	Wait     *time.Duration `key:"wait"`
	Modes    []string       `key:"modes" default:"a,b" enum:"a|b|c"`
	File     string         `key:"file" as:"path"`
	Token    Secret         `key:"token"`
	Optional *span          `key:"optional"`
}

type span struct {
	From int `key:"from" default:"1"`
	To   int `key:"to" default:"2"`
}

func (s *span) validate(d *decoder) {
	if s.From > s.To {
		d.failf(&s.To, "is under from")
	}
}

func decodeKinds(text string) (k everyKind, err error) {
	return k, decodeFile("/etc/c.yaml", []byte(text), originAt("/etc"), &k)
}

func TestAbsentKeysGetTheirDefaultsAndPointersStayNil(t *testing.T) {
	wantEqual(t, must(decodeKinds("")), everyKind{On: true, Buffer: 64 << 20, Modes: []string{"a", "b"}})
}

func TestEachKindOfKeyIsRead(t *testing.T) {
	t.Setenv("TOKEN", "a/b")
	got := must(decodeKinds("on: No\nbuffer: 1.5 mb\nwait: 1 min 30 s\nmodes: C\nfile: tls/a.pem\ntoken: ' ${TOKEN}'\noptional:"))
	wantEqual(t, got, everyKind{Buffer: 1_500_000, Wait: new(90 * time.Second), Modes: []string{"c"}, File: "/etc/tls/a.pem", Token: " a/b", Optional: &span{1, 2}})
}

func TestEachKindOfKeyRefusesWhatIsAmbiguous(t *testing.T) {
	for text, want := range map[string]string{
		"on: maybe":                     `c.yaml:1: on: "maybe" is neither true nor false`,
		"buffer: 64M":                   `c.yaml:1: buffer: "64M" is not a size`,
		"buffer: 1.000MB":               "is not a size",
		"buffer: 99999999999TiB":        "is not a size",
		"buffer: 1000":                  "the least is 1KiB",
		"wait: -1s":                     "is not a length of time",
		"modes:\n- a\n- d":              `c.yaml:3: modes[1]: "d" is not one of a, b, c`,
		"token: #SECRET":                "c.yaml:1: token: has no value",
		"token: &SECRET":                "c.yaml:1: token: has no value",
		"token: {SECRET}":               "c.yaml:1: token: takes one value",
		`file: "tls\new.pem"`:           "c.yaml:1: file: has a line break or a control character",
		`token: "\qSECRET"`:             "c.yaml:1: token: between double quotes",
		"optional:\n  from: 5\n  to: 4": "c.yaml:3: optional.to: is under from",
		"on: no\noptional:\n  from: 5":  "c.yaml:2: optional.to: is under from",
	} {
		_, err := decodeKinds(text)
		wantFault(t, err, want)
	}
}

func TestASecretShowsOnlyWhenRevealed(t *testing.T) {
	k := everyKind{Token: "SECRET"}
	if printed := fmt.Sprintf("%v %#v %s %q %d %s", k, k, k.Token, k.Token, k.Token, must(json.Marshal(k))); strings.Contains(printed, "SECRET") {
		t.Errorf("printed %s", printed)
	}
	wantEqual(t, k.Token.Reveal(), "SECRET")
}

func TestASizePrintsAsItIsRead(t *testing.T) {
	for _, text := range []string{"0B", "1001B", "48MB", "64MiB", "3GiB"} {
		wantEqual(t, Size(must(parseSize(text))).String(), text)
	}
}
