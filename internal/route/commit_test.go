package route

import (
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/opmsg"
	"github.com/mongoroute/mongoroute/sdam"
)

func TestAMajorityNeverAnswersForACommitThatAsksForMore(t *testing.T) {
	parse := func(text string) (document bson.Raw) {
		if err := bson.UnmarshalExtJSON([]byte(text), false, &document); err != nil {
			t.Fatal(err)
		}
		return document
	}
	var commit command.Request
	if err := commit.Parse(opmsg.AppendMsg(nil, 0, 0, 0, parse(`{"commitTransaction": 1, "writeConcern": {"w": 3}}`))); err != nil {
		t.Fatal(err)
	}
	late, clean := command.ReplyOf(parse(`{"ok": 1, "writeConcernError": {"code": 64, "errInfo": {"wtimeout": true}}}`)), command.ReplyOf(parse(`{"ok": 1}`))
	for timeouts := range maxCommitRepeats + 1 {
		h := History{Class: Commit}
		h.Commit.Protect(true)
		goesOn := func(reply *command.Reply) bool {
			h.AdaptCommit(new(sdam.Description), new(command.Edits))
			unsettled := h.Commit.Unsettled(&commit, reply)
			if unsettled {
				h.Commit.Repeat(reply)
			}
			return unsettled
		}
		for range timeouts {
			goesOn(late)
		}
		if !goesOn(clean) || goesOn(clean) || h.Commit.AtMajority() {
			t.Errorf("after %d timeouts, the last attempt did not have the client's concern", timeouts)
		}
	}
}
