package legacy

import (
	"bytes"
	"strings"
	"testing"

	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/protocol/script"
	"github.com/mongoroute/mongoroute/sdam"
)

type serverless struct{ Host }

func (serverless) Topology() *sdam.Description { return new(sdam.Description) }

func TestAConnectionKeepsLittleOfAWriteWithHugeNames(t *testing.T) {
	huge := strings.Repeat("x", 1<<20)
	s := &Session{Host: serverless{}}
	s.write("insert", []byte(huge+"."+huge), document(), true)
	s.Continue(script.Result{Body: document(number("ok", 0), text("errmsg", huge), number("code", 73))})
	if kept := len(s.last.db) + len(s.last.collection) + len(s.last.fault); kept > 2*command.MaxName+command.MaxErrorText+100 {
		t.Errorf("it keeps %d bytes", kept)
	}
}

func TestAnExplainOfAnExplainIsNotCopiedAtEachLevel(t *testing.T) {
	once := document(object("explain", text("find", "c"), boolean("snapshot", true)))
	if bytes.Contains(modernBody("explain", once), []byte("snapshot")) {
		t.Error("an explained find keeps its old option")
	}
	twice := document(embedded("explain", once))
	if got := modernBody("explain", twice); &got[0] != &twice[0] {
		t.Error("it was copied")
	}
}
