package main

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/mongoroute/mongoroute/internal/config/suggest"
)

// conflictingFlags lists the flags that exclude each flag. One of them on the command
// line silences the flag's variable, as the flag itself would.
var conflictingFlags = map[string][]string{
	"config":   {"upstream"},
	"upstream": {"config"},
	"listen":   {"config"},

	"present": {"config"}, "advertise": {"config"}, "tls-certificate": {"config"}, "tls-key": {"config"},
}

func variableFor(flag string) string {
	return "MONGOROUTE_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

// applyEnvironment gives each flag that the command line left out its variable's value.
func applyEnvironment(flags *pflag.FlagSet) error {
	var unset []*pflag.Flag
	flags.VisitAll(func(f *pflag.Flag) {
		if !f.Changed && f.Name != "help" && f.Name != "version" && !slices.ContainsFunc(conflictingFlags[f.Name], flags.Changed) {
			unset = append(unset, f)
		}
	})
	for _, f := range unset {
		if value := strings.TrimSpace(os.Getenv(variableFor(f.Name))); value != "" && flags.Set(f.Name, value) != nil {
			return fmt.Errorf("%s is not a valid %s, which --%s takes: change or unset it", variableFor(f.Name), f.Value.Type(), f.Name)
		}
	}
	return nil
}

// onceValue is a string flag that refuses what would otherwise be lost in
// silence: a first value under a second, or the next flag taken for a value.
type onceValue struct{ value *string }

func once(value *string) pflag.Value { return onceValue{value} }

func (v onceValue) String() string { return *v.value }
func (onceValue) Type() string     { return "string" }

func (v onceValue) Set(value string) error {
	switch {
	case *v.value != "":
		return errors.New("it is given twice; several clusters or listeners need --config")
	case value == "" || strings.HasPrefix(value, "--"):
		return errors.New("its value is missing")
	}
	*v.value = value
	return nil
}

// explainFlagError leaves the value out, and suggests the flag that was meant.
func explainFlagError(cmd *cobra.Command, err error) error {
	help := "see " + cmd.CommandPath() + " --help"
	if invalid, ok := errors.AsType[*pflag.InvalidValueError](err); ok {
		return fmt.Errorf("--%s: %w (%s)", invalid.GetFlag().Name, invalid.Unwrap(), help)
	}
	unknown, ok := errors.AsType[*pflag.NotExistError](err)
	if !ok {
		return fmt.Errorf("%w (%s)", err, help)
	}
	dashes, name := "--", unknown.GetSpecifiedName()
	if short := unknown.GetSpecifiedShortnames(); short != "" {
		dashes = "-"
		name, _, _ = strings.Cut(short, "=")
	}
	var names []string
	cmd.Flags().VisitAll(func(f *pflag.Flag) { names = append(names, f.Name) })
	if nearest := suggest.Nearest(name, names); nearest != "" {
		help = "did you mean --" + nearest + "?"
	}
	return fmt.Errorf("unknown flag %s%s: %s", dashes, name, help)
}
