package config

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v4"
)

// syntaxAdvice turns the YAML library's complaints into advice. Its own words are
// not passed on, since some of them quote the text, which may be a password.
var syntaxAdvice = []struct {
	pattern *regexp.Regexp
	advice  string
	// atStart says that the fault is where the construct began, not where the library gave up.
	atStart bool
}{
	{regexp.MustCompile(`anchor|alias`), "YAML takes a leading * or & for an anchor: put the value in quotes, or define the anchor above", false},
	{regexp.MustCompile(`\btag\b`), "YAML takes a leading ! for a tag: put the value in quotes", false},
	{regexp.MustCompile(`escape|hexadecimal`), `between double quotes \ begins an escape: use single quotes`, false},
	{regexp.MustCompile(`quoted scalar`), "a quote is opened and never closed: close it", true},
	{regexp.MustCompile(`flow`), "a { or [ is not closed where it should be: close it, and inside it put a URI or a ${...} in quotes", true},
	{regexp.MustCompile(`simple key`), `this line is not "key: value": put a colon and a space after the key`, true},
	{regexp.MustCompile(`cannot start any token|block scalar`), "a value starts with a character that YAML reserves: put it in quotes", false},
	{regexp.MustCompile(`mapping values`), `a colon is out of place: check the indentation and the ": " of this line and the one above, and quote a value that holds ": "`, false},
}

var (
	tabIndent = regexp.MustCompile(`^[ -]*\t`)
	bareIPv6  = regexp.MustCompile(`:\s+\[[^\]]*:[^\]]*\]:`)
	lineKey   = regexp.MustCompile(`^[\s-]*(\w+):\s`)
)

func syntaxError(name string, lines []string, err error) error {
	line, advice := 1, "this is not valid YAML: line its indentation up with the keys beside it, and check its quotes"
	if cause, ok := errors.AsType[*yaml.LoadError](err); ok {
		line = cause.Mark.Line
		for _, m := range syntaxAdvice {
			if m.pattern.MatchString(cause.ContextMsg + " " + cause.Message) {
				advice = m.advice
				if m.atStart && cause.ContextMark.Line > 0 {
					line = cause.ContextMark.Line
				}
				break
			}
		}
	}
	line = min(max(line, 1), len(lines))
	switch {
	case tabIndent.MatchString(lines[line-1]):
		advice = "this line is indented with a tab, which YAML forbids: use spaces"
	case bareIPv6.MatchString(lines[line-1]):
		advice = `YAML takes a leading [ for a list: put the address in quotes, as in "[::1]:27017"`
	}
	if m := lineKey.FindStringSubmatch(lines[line-1]); m != nil {
		advice = strings.TrimSpace(m[1]) + ": " + advice
	}
	return fmt.Errorf("%s:%d: %s", name, line, advice)
}
