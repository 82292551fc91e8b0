package config

import (
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
)

// set reads text by v's type, not by YAML's guess at it, so 10 and "10" are the
// same and a cluster may be called no.
func (f field) set(v reflect.Value, text string, from origin) error {
	if v.Type() == reflect.TypeFor[Secret]() {
		secret, err := readSecret(text, from)
		v.SetString(secret)
		return err
	}
	text = strings.TrimSpace(text)
	if strings.IndexAny(text, "“”‘’„") == 0 {
		return errors.New(`is in typographic quotes: use plain " or none`)
	}
	switch v.Kind() {
	case reflect.String:
		s, err := f.readString(text, from)
		v.SetString(s)
		return err
	case reflect.Bool:
		b, err := parseBool(text)
		v.SetBool(b)
		return err
	case reflect.Float64:
		share, err := strconv.ParseFloat(text, 64)
		if err != nil || !(share >= 0 && share <= 1) {
			return fmt.Errorf("%s is not a share: write a number from 0 to 1, as in 0.1", safeQuote(text))
		}
		v.SetFloat(share)
		return nil
	default:
		n, err := f.readNumber(v.Type(), text)
		v.SetInt(n)
		return err
	}
}

func (f field) readString(text string, from origin) (string, error) {
	enum, as := f.tag.Get("enum"), f.tag.Get("as")
	switch {
	case text == "" && (f.required || as != ""):
		return "", errors.New("is empty: give it a value")
	case strings.ContainsFunc(text, func(r rune) bool { return unicode.IsControl(r) && (as != "uri" || r != '\n') }):
		return "", errors.New(`has a line break or a control character: write it on one line, and in single quotes if it has a \`)
	case as == "uri":
		return expandURI(text, from)
	case strings.Contains(text, "${"):
		return "", errors.New("takes no ${...} reference, which only a URI, password or token may hold: write the value itself")
	case as == "path":
		return from.locate(text), nil
	case enum != "":
		return choose(strings.Split(enum, "|"), text)
	}
	return text, nil
}

func choose(choices []string, text string) (string, error) {
	i := slices.IndexFunc(choices, func(c string) bool { return strings.EqualFold(c, text) })
	if i < 0 {
		return "", fmt.Errorf("%s is not one of %s", safeQuote(text), strings.Join(choices, ", "))
	}
	return choices[i], nil
}

func parseBool(text string) (bool, error) {
	switch strings.ToLower(text) {
	case "true", "yes", "on":
		return true, nil
	case "false", "no", "off":
		return false, nil
	}
	return false, fmt.Errorf("%s is neither true nor false", safeQuote(text))
}

var numberParsers = map[reflect.Type]func(string) (int64, error){
	reflect.TypeFor[int]():           parseInt,
	reflect.TypeFor[time.Duration](): parseDuration,
	reflect.TypeFor[Size]():          parseSize,
}

func (f field) readNumber(t reflect.Type, text string) (int64, error) {
	parse := numberParsers[t]
	n, err := parse(text)
	if err != nil {
		return 0, err
	}
	// A bound that is absent does not parse.
	if lowest, err := parse(f.tag.Get("min")); err == nil && n < lowest {
		return 0, fmt.Errorf("%s is too small: the least is %s", safeQuote(text), f.tag.Get("min"))
	}
	if highest, err := parse(f.tag.Get("max")); err == nil && n > highest {
		return 0, fmt.Errorf("%s is too large: the most is %s", safeQuote(text), f.tag.Get("max"))
	}
	return n, nil
}

// parseInt reads decimal, even after a leading zero. 1,000 and 1.000 are
// refused, since they mean different numbers in different countries.
func parseInt(text string) (int64, error) {
	n, err := strconv.ParseInt(strings.TrimSuffix(strings.ReplaceAll(text, "_", ""), ".0"), 10, 32)
	if errors.Is(err, strconv.ErrRange) {
		return 0, fmt.Errorf("%s is out of range: write a number of at most nine digits", safeQuote(text))
	}
	if err != nil {
		return 0, fmt.Errorf("%s is not a whole number: write digits alone, as in 1000", safeQuote(text))
	}
	return n, nil
}

var (
	spaceAtUnit   = regexp.MustCompile(`([\d.])\s*(\pL+)\s*`)
	durationUnits = strings.NewReplacer(
		"milliseconds", "ms", "millisecond", "ms",
		"seconds", "s", "second", "s", "secs", "s", "sec", "s",
		"minutes", "m", "minute", "m", "mins", "m", "min", "m",
		"hours", "h", "hour", "h",
	)
)

func parseDuration(text string) (int64, error) {
	d, err := time.ParseDuration(durationUnits.Replace(spaceAtUnit.ReplaceAllString(strings.ToLower(text), "$1$2")))
	if err != nil || d < 0 {
		return 0, fmt.Errorf("%s is not a length of time: write a number and a unit, as in 500ms, 30s, 15m or 2h", safeQuote(text))
	}
	return int64(d), nil
}
