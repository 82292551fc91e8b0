package route

import (
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/protocol/script"
	"github.com/mongoroute/mongoroute/sdam"
)

func replyOf(t *testing.T, json string) *command.Reply {
	t.Helper()
	r := new(command.Reply)
	if err := r.Parse(message(t, json)); err != nil {
		t.Fatal(err)
	}
	return r
}

func TestWhichRepliesToARepeatAreDoubted(t *testing.T) {
	here := Process{Address: "a", ID: bson.ObjectID{1}}
	restarted, elsewhere, router := Process{Address: "a", ID: bson.ObjectID{2}}, Process{Address: "b"}, Process{Address: "r", Mongos: true}
	const (
		update    = `{'update':'c','updates':[{}]}`
		modify    = `{'findAndModify':'c'}`
		sliced    = `{'findAndModify':'c','fields':{'a':{'$slice':1}}}`
		insert    = `{'insert':'c','documents':[{},{}],'ordered':false,'writeConcern':{'w':1}}`
		unchanged = `{'n':1,'nModified':0,'ok':1}`
		found     = `{'lastErrorObject':{'n':1,'updatedExisting':true},'value':{},'ok':1`
	)
	for _, row := range []struct {
		request, reply string
		wire           int
		own            bool
		unanswered     Process
		want           Doubt
	}{
		{update, unchanged, 25, true, here, MayStillRun},
		{update, unchanged, 25, true, router, MayStillRun},
		{update, unchanged, 25, true, restarted, NoDoubt},
		{update, unchanged, 25, true, elsewhere, NoDoubt},
		{update, unchanged, 25, false, here, NoDoubt},
		{update, `{'n':1,'nModified':1,'ok':1}`, 25, true, here, NoDoubt},
		{update, `{'n':1,'nModified':0,'upserted':[{}],'ok':1}`, 25, true, here, NoDoubt},
		{`{'delete':'c'}`, `{'n':0,'ok':1}`, 25, true, here, MayStillRun},
		{modify, found + `}`, 25, true, here, MayLackRecord},
		{modify, found + `,'retriedStmtId':0}`, 25, true, here, NoDoubt},
		{modify, `{'ok':0,'code':11000}`, 25, true, here, MayStillRun},
		{sliced, found + `}`, 25, false, here, NoDoubt},
		{sliced, found + `}`, 13, false, here, Unprojected},
		{sliced, found + `,'retriedStmtId':0}`, 25, false, here, Unprojected},
		{insert, `{'n':1,'writeErrors':[{}],'ok':1}`, 25, true, here, MayStillRun},
		{insert, `{'n':1,'writeErrors':[{}],'ok':1}`, 13, true, elsewhere, NoDoubt},
		{insert, `{'n':1,'ok':1}`, 8, false, elsewhere, LostErrors},
		{insert, `{'n':2,'ok':1}`, 8, true, here, NoDoubt},
		{`{'insert':'c','documents':[{}]}`, `{'n':1,'ok':1}`, 13, false, elsewhere, MayLackConcern},
		{`{'insert':'c','documents':[{}],'writeConcern':{'w':1,'j':true}}`, `{'n':1,'ok':1}`, 13, true, here, MayLackConcern},
		{`{'bulkWrite':1,'ops':[{'insert':0}],'nsInfo':[{'ns':'d.c'}]}`, `{'ok':1}`, 25, false, here, MayLackConcern},
		{`{'insert':'c','documents':[{}]}`, `{'n':1,'ok':1}`, 8, true, here, NoDoubt},
	} {
		r, reply, server := request(t, row.request), replyOf(t, row.reply), &sdam.Server{MaxWireVersion: row.wire}
		h := after(NumberedWrite, Unknown)
		h.OwnNumber, h.Unanswered = row.own, []Process{row.unanswered}
		if got := DoubtOf(r, h, reply, server, here); got != row.want {
			t.Errorf("%+v: doubt %d", row, got)
		}
		if got := DoubtOf(r, after(NumberedWrite, Refused), reply, server, here); got != NoDoubt && !reply.Repeated {
			t.Errorf("%+v: doubt %d of a first attempt", row, got)
		}
	}
}

func TestAConcernCountsAsMetOnlyIfTheServerHasWaitedForIt(t *testing.T) {
	for answer, want := range map[string]string{
		`{'ok':0,'code':251}`: "met",
		`{'ok':0,'code':251,'writeConcernError':{'code':64}}`: "not met",
		`{'ok':0,'code':261}`: "not met",
		`{'ok':0,'code':251,'writeConcernError':{'code':11602}}`: "interrupted",
	} {
		check, _ := AwaitConcern(request(t, `{'insert':'c'}`), replyOf(t, `{'n':1,'ok':1}`), "a", 0)
		check.Continue(script.Result{Body: replyOf(t, answer).Body})
		got := "interrupted"
		if !check.Interrupted {
			got = map[bool]string{true: "met", false: "not met"}[(&script.Result{Body: check.Reply}).Reply().Clean()]
		}
		if got != want {
			t.Errorf("after %s the concern is %s, want %s", answer, got, want)
		}
	}
}

func TestAStandalonesNumbersAreUsedOnceWithinABound(t *testing.T) {
	var n Numbers
	for i, step := range []struct {
		number  int64
		refused bool
	}{{0, false}, {0, true}, {5, false}, {4, true}, {5, true}, {6, false}} {
		if refused := n.Claim(SessionKey{}, step.number) != nil; refused != step.refused {
			t.Errorf("step %d: refused is %v", i, refused)
		}
	}
	for owner := range uint64(3 * recentKeys) {
		if n.Claim(SessionKey{Owner: owner + 1}, 1) != nil {
			t.Fatal("another user's number was refused")
		}
		if owner == recentKeys && n.Claim(SessionKey{}, 6) == nil {
			t.Error("a session was forgotten too soon")
		}
	}
	if kept := len(n.latest.newer) + len(n.latest.older); kept > 2*recentKeys {
		t.Errorf("%d sessions are kept", kept)
	}
}
