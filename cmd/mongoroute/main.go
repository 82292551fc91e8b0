// Command mongoroute gives a MongoDB deployment one address. This package owns
// the flags, the subcommands, the logger and the signals, on the main goroutine.
package main

import (
	"fmt"
	"io"
	"os"
	"strings"
)

func main() { os.Exit(execute(os.Args[1:], os.Stdout, os.Stderr)) }

// execute runs one command line and returns its exit status.
func execute(args []string, stdout, stderr io.Writer) int {
	root := newRootCommand()
	root.SetArgs(args)
	root.SetOut(stdout)
	root.SetErr(stderr)
	err := root.Execute()
	if err == nil {
		return 0
	}
	for line := range strings.SplitSeq(withoutURIs(err.Error(), args), "\n") {
		_, _ = fmt.Fprintln(stderr, "mongoroute:", line)
	}
	return 1
}

// withoutURIs covers the flag parser's errors, which quote a misplaced argument whole.
func withoutURIs(message string, args []string) string {
	for _, arg := range args {
		_, rest, isURI := strings.Cut(arg, "://")
		if isURI && (strings.Contains(rest, "@") || strings.Contains(strings.ToLower(rest), "password")) {
			quoted := fmt.Sprintf("%q", rest)
			message = strings.NewReplacer("://"+rest, "://...", "://"+quoted[1:len(quoted)-1], "://...").Replace(message)
		}
	}
	return message
}
