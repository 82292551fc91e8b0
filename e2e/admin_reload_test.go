package e2e

import (
	"strings"
	"syscall"
	"testing"
)

func TestAReloadChangesTheLogLevelUnlessTheFileIsBad(t *testing.T) {
	t.Parallel()
	w := watch(t, standalone(t).URI(), "log: {level: error}")
	rewrite := func(log string) {
		must(t, w.proxy.WriteConfig(strings.Replace(w.options.Config, "{level: error}", log, 1)))
	}
	pausesLogged := func() int {
		w.subcommand(0, "pause")
		w.subcommand(0, "resume")
		return strings.Count(w.proxy.Log(), "INFO paused")
	}
	rewrite("{level: info, slowRequest: 1s}")
	mentions(t, w.subcommand(1, "reload"), "config.yaml:5", "did you mean slowRequests?")
	rewrite("{level: info, format: json}")
	mentions(t, w.subcommand(1, "reload"), "need a restart: log.format")
	equal(t, "pauses logged at error", pausesLogged(), 0)

	rewrite("{level: info}")
	must(t, w.proxy.Signal(syscall.SIGHUP))
	w.awaitLog("the config is reloaded")
	equal(t, "pauses logged at info", pausesLogged(), 1)

	rewrite("{level: warn}")
	w.subcommand(0, "reload")
	equal(t, "pauses logged at warn", pausesLogged(), 1)
}
