package config

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"
)

const oneCluster = "clusters:\n  - name: main\n    uri: mongodb://u:SECRET@a\n"

const clean = `# Café
clusters:
  - name: main
    uri: mongodb://a,b/?replicaSet=rs0
    pool:
      reserve: 20
      longWaits: 2000
    pins:
      cursorTimeout: 30m
listeners:
  - address: localhost:1
    cluster: main
log:
  level: warn
`

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func mustParse(t *testing.T, text string) *Config {
	t.Helper()
	cfg, err := Parse("/etc/c.yaml", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return cfg
}

func wantEqual(t *testing.T, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %s\nwant %s", must(json.Marshal(got)), must(json.Marshal(want)))
	}
}

func wantFault(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(strings.ToUpper(err.Error()), "SECRET") {
		t.Errorf("got the error: %v\nwant one with no secret and: %s", err, want)
	}
}

func TestOneClusterIsEnough(t *testing.T) {
	got := mustParse(t, oneCluster)
	wantEqual(t, got.Clusters[0].Upstream.Hosts, []string{"a:27017"})
	wantEqual(t, got.Clusters[0].Pool.Reserve, 10)
	wantEqual(t, got.Clusters[0].Pins.CursorTimeout, 15*time.Minute)
	wantEqual(t, got.Log.Level, "info")
	l := got.Listeners[0]
	wantEqual(t, []any{len(got.Listeners), l.Cluster, l.Network, l.Addr}, []any{1, "main", "tcp", "127.0.0.1:27017"})
	if printed := fmt.Sprintf("%v %+v %#v %s", got, got, got, must(json.Marshal(got))); strings.Contains(printed, "SECRET") {
		t.Errorf("printed %s", printed)
	}
}

func TestFlagsMeanTheSameAsAFile(t *testing.T) {
	wantEqual(t, must(FromFlags(Flags{Upstream: "mongodb://a"})), mustParse(t, "clusters: [{name: default, uri: 'mongodb://a'}]"))
	_, err := FromFlags(Flags{Upstream: "mongodb://u:SECRET@a/?tsl=true", Listen: "27017"})
	wantFault(t, err, "--upstream: unknown option tsl: did you mean tls?\n--listen: is only a port")
}

func TestAFileAsPeopleSaveItMeansTheSame(t *testing.T) {
	replace := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(clean) }
	crlf := replace("\n", "\r\n")
	for name, text := range map[string]string{
		"byte-order mark":        "\uFEFF" + clean,
		"CRLF":                   crlf,
		"CR":                     replace("\n", "\r"),
		"UTF-16LE":               must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf)),
		"UTF-16BE":               must(unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewEncoder().String(clean)),
		"invisible, in comments": replace("Café", "a\u00a0b", "warn", "warn # a\u200bb"),
		"quoted numbers":         replace("2000", `"2_000"`, "20", `' 020 '`),
		"stray spaces":           replace("\n", " \t\n", ": ", " :   "),
		"tab after the colon":    replace(": ", ":\t"),
		"tabs on idle lines":     replace("log:", "\t\n\t# note\nlog:"),
		"letter case":            replace("clusters", "Clusters", "uri", "URI", "longWaits", "longwaits", "warn", "WARN", "cluster: main", "cluster: MAIN", "30m", "30M"),
		"spelt units":            replace("30m", "0.5 hours"),
		"document markers":       "---\n" + clean + "---\n",
		"no dash":                replace("  - address", "    address"),
		"merged keys":            replace("reserve: 20", "<<: {reserve: 20, longWaits: 1}"),
	} {
		t.Run(name, func(t *testing.T) { wantEqual(t, mustParse(t, text), mustParse(t, clean)) })
	}
}

func TestAFaultGivesItsLineKeyAndFix(t *testing.T) {
	const second = "  - name: other\n    uri: mongodb://b\n"
	for rest, want := range map[string]string{
		"    pool:\n      reserv: 1":           "c.yaml:5: clusters[0].pool.reserv: unknown key: did you mean reserve?",
		"    reserve: 1":                       "c.yaml:4: clusters[0].reserve: unknown key: it belongs at clusters[].pool.reserve",
		"password: SECRET":                     "c.yaml:4: password: unknown key: it belongs at clusters[].auth.users[].password",
		"    URI: mongodb://u:SECRET@b":        "c.yaml:4: clusters[0].uri: is already set on line 3",
		"loops: many":                          `c.yaml:4: loops: "many" is not a whole number`,
		"loops: 1,000":                         `c.yaml:4: loops: "1,000" is not a whole number`,
		"loops: -1":                            "c.yaml:4: loops: \"-1\" is too small: the least is 0",
		"loops: 257":                           "the most is 256",
		"loops:":                               "c.yaml:4: loops: has no value",
		"loops: [1]":                           "c.yaml:4: loops: takes one value",
		"loops: “1”":                           "c.yaml:4: loops: is in typographic quotes",
		"loops: 1\n  mongodb://u:SECRET@b":     "c.yaml:4: loops: the value is not a whole number",
		"log: debug":                           "c.yaml:4: log: must hold keys (level, format, ",
		"log: {level: loud}":                   `c.yaml:4: log.level: "loud" is not one of debug, info, warn, error`,
		"log:\n  level: ${LEVEL}":              "c.yaml:5: log.level: takes no ${...} reference",
		"    pins: {cursorTimeout: 900}":       `c.yaml:4: clusters[0].pins.cursorTimeout: "900" is not a length of time`,
		"log:\n\tlevel: info":                  "c.yaml:5: level: this line is indented with a tab",
		"log:\n  level: info\n format: json":   "c.yaml:6: format: this is not valid YAML: line its indentation up",
		"log:\n  level: 'info\n\n\n":           "c.yaml:5: level: a quote is opened and never closed",
		"log:\n  level: *SECRET":               "c.yaml:5: level: YAML takes a leading *",
		"log:\n  level: !SECRET":               "c.yaml:5: log.level: YAML takes a leading !",
		"log:\n  level: @SECRET":               "c.yaml:5: level: a value starts with a character that YAML reserves",
		"loops:1\nlog: {}":                     `c.yaml:4: this line is not "key: value"`,
		"log: &a\n  <<: *a":                    "c.yaml:5: log: << must name the anchor of another section",
		"---\nloops: 1":                        "c.yaml:4: a second YAML document",
		"  - name: b":                          "c.yaml:4: clusters[1].uri: is missing",
		"  - {name: b, uri: u:p,SECRET}":       "c.yaml:4: clusters[1]: column 24 has no \"key: value\"",
		"  - {name: MAIN, uri: 'mongodb://b'}": "c.yaml:4: clusters[1].name: the cluster on line 2 has this name too",
		"  - {name: a/b, uri: 'mongodb://b'}":  "c.yaml:4: clusters[1].name: the value cannot be a name",
		second:                                 "c.yaml:1: listeners: is needed with several clusters",

		"  - name: b\n    uri: mongodb://u:SECRET@b/?maxPoolSize=x":                    "c.yaml:5: clusters[1].uri: option maxPoolSize must be",
		"  - name: b\n    uri: mongodb://b/?tlsCAFile=absent.pem":                      "c.yaml:5: clusters[1].uri: tlsCAFile: open /etc/absent.pem",
		second + "listeners:\n  - address: a:1":                                        "c.yaml:7: listeners[0].cluster: is needed with several clusters: add it, with one of main, other",
		"listeners:\n  - address: a:1\n    cluster: mian":                              `c.yaml:6: listeners[0].cluster: "mian" is not a cluster's name: use one of main`,
		"listeners:\n  - address: a:1\n  - address: A:01":                              "c.yaml:6: listeners[1].address: the listener on line 5 has this address too",
		"listeners: {address: ':1', present: replicaSet, advertise: '0.0.0.0:1'}":      "c.yaml:4: listeners[0].advertise: is no address that a client could connect to",
		"listeners: {address: ':1', readPreference: near}":                             "c.yaml:4: listeners[0].readPreference.mode:",
		"listeners: {address: ':1', role: secondary}":                                  "add present: replicaSet",
		"listeners: {address: 'h:1', present: replicaSet, role: secondary}":            "c.yaml:4: listeners[0].role: needs a primary",
		"listeners: {address: ':1', readPreference: {mode: nearest, tags: 'a:1,a:2'}}": "c.yaml:4: listeners[0].readPreference: a tag set must be",
		`listeners: {address: ':1', readPreference: {mode: nearest, tags: "a\0:1"}}`:   "c.yaml:4: listeners[0].readPreference.tags[0]: has a line break or a control",

		"listeners:\n  - address: [::1]:1":                            `c.yaml:5: address: YAML takes a leading [`,
		"log: {format: xml}\nloops: x\nlisteners: [{address: 'a:1'}]": "json\n/etc/c.yaml:5: loops:",
	} {
		_, err := Parse("/etc/c.yaml", []byte(oneCluster+rest))
		wantFault(t, err, want)
	}
}

func TestAFileWithNoClustersIsRefused(t *testing.T) {
	for text, want := range map[string]string{"": "is missing", "# nothing\n": "is missing", "clusters:": "is empty", "clusters: []": "is empty"} {
		_, err := Parse("c.yaml", []byte(text))
		wantFault(t, err, "c.yaml:1: clusters: "+want)
	}
	_, err := Load(filepath.Join(t.TempDir(), "absent.yaml"))
	wantFault(t, err, "absent.yaml: no such file")
}

func TestAnAddressIsGivenAsListenTakesIt(t *testing.T) {
	for text, want := range map[string]string{
		"LocalHost:01": "tcp localhost:1", "[::1]:2": "tcp [::1]:2", ":0": "tcp :0",
		"unix:/run/m.sock": "unix /run/m.sock", "UNIX:///run/m.sock": "unix /run/m.sock", "unix:m.sock": "unix /etc/m.sock",
	} {
		l := mustParse(t, oneCluster+"listeners: [{address: '"+text+"'}]").Listeners[0]
		wantEqual(t, l.Network+" "+l.Addr, want)
	}
	for text, want := range map[string]string{
		"localhost": "has no port", "::1:2": "in brackets", "a:65536": "not a number from 0 to 65535", "127.0.0.256:1": "neither a host name nor an IP address",
		"/run/m.sock": "unix:PATH", "mongodb://u:SECRET@a": "is a URI", "unix:": "names no socket", "unix:/" + strings.Repeat("x", 103): "at most 103 fit",
	} {
		_, err := FromFlags(Flags{Upstream: "mongodb://a", Listen: text})
		wantFault(t, err, want)
	}
}

func TestReferencesAreEscapedForTheirPlaceInTheURI(t *testing.T) {
	const special = "p@ss:w/rd?&=%41 +#,${X}é"
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "p@ss?"), []byte("\uFEFF"+special+"\r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	t.Setenv("AWKWARD", special)
	t.Setenv("HOSTS", "a:1,b:2")
	t.Setenv("OPTIONS", "replicaSet=rs&w=1")
	upstream := func(text string) []any {
		cfg, err := Parse(filepath.Join(dir, "c.yaml"), []byte("clusters:\n- name: a\n  uri: "+text))
		if err != nil {
			t.Fatal(err)
		}
		u := cfg.Clusters[0].Upstream
		t.Setenv("WHOLE", cfg.Clusters[0].URI+"\n")
		return []any{u.Username, u.Password, u.Hosts, u.AppName, u.ReplicaSet}
	}
	want := []any{special, special, []string{"a:1", "b:2"}, "${" + special, "rs"}
	wantEqual(t, upstream("mongodb://${AWKWARD}:${file:p@ss?}@${HOSTS}/?appName=$${${AWKWARD}&${OPTIONS}"), want)
	wantEqual(t, upstream("${WHOLE}"), want)
	want[0], want[1], want[3] = "u", "a&b"+special, "x"
	wantEqual(t, upstream("mongodb://u:a&b${AWKWARD}@${HOSTS}/?appName=x;${OPTIONS}"), want)
}

func TestABadReferenceIsNamed(t *testing.T) {
	t.Setenv("NOTHING", "")
	for password, want := range map[string]string{
		"${NOTHING}": "NOTHING is unset or empty", "${file:/absent/file}": "/absent/file: no such file", "${file:" + os.DevNull + "}": "is empty",
		"${SECRET": "begins no reference", "${X:-SECRET}": "begins no reference",
	} {
		_, err := FromFlags(Flags{Upstream: "mongodb://u:" + password + "@a"})
		wantFault(t, err, want)
	}
}

func TestAMembersRelativeSocketStartsAtTheFilesFolder(t *testing.T) {
	const text = "mongodb://.%2Fa.sock"
	wantEqual(t, mustParse(t, "clusters: {name: a, uri: '"+text+"'}").Clusters[0].Upstream.Hosts, []string{"/etc/a.sock"})
	wantEqual(t, must(FromFlags(Flags{Upstream: text})).Clusters[0].Upstream.Hosts, []string{"./a.sock"})
}

func TestABalancerIsKnownInEitherSpellingOfAnIPv4Address(t *testing.T) {
	l := mustParse(t, oneCluster+"listeners: {address: ':1', proxyProtocolFrom: [10.0.0.1, '::ffff:10.0.0.1', 10.0.0.0/24]}").Listeners[0]
	wantEqual(t, fmt.Sprint(l.Balancers), "[10.0.0.1/32 10.0.0.1/32 10.0.0.0/24]")
}
