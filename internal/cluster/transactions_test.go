package cluster

import (
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/mongoroute/mongoroute/internal/ops/status"
)

func TestAnIdleTransactionEndsOnlyOnTheWordOfThePrimaryThatHadIt(t *testing.T) {
	hello := func(writable bool, election byte) bson.M {
		return bson.M{"ok": 1, "setName": "rs", "ismaster": writable, "secondary": !writable, "electionId": bson.ObjectID{11: election}}
	}
	another := bson.M{"lsid": lsid(2)}
	for name, test := range map[string]struct {
		list, hello bson.M // no hello is due if it is nil
		used, ends  bool
	}{
		"it is not listed":             {list: cursorReply(0, another), hello: hello(true, 1), ends: true},
		"it is listed":                 {list: cursorReply(0, another, bson.M{"lsid": lsid(1)})},
		"the list is not whole":        {list: cursorReply(9, another)},
		"the list is refused":          {list: bson.M{"ok": 0, "code": 13}},
		"the primary has stepped down": {list: cursorReply(0), hello: hello(false, 1)},
		"it has been elected again":    {list: cursorReply(0), hello: hello(true, 2)},
		"it has been used meanwhile":   {list: cursorReply(0), hello: hello(true, 1), used: true},
	} {
		scenario(t, name, setURI, func(r *rig) {
			transaction := r.beginTransaction(1)
			r.pass(idleTransactionTime)
			r.onLoop(0, r.CheckTransactions)
			if test.used {
				r.inTransaction(1, "insert")
			}
			r.onlyCall("aggregate").reply(test.list)
			if test.hello != nil {
				r.onlyCall("isMaster").reply(test.hello)
			}
			r.wantNoCall()
			if state := transaction.Describe().State; state.AtServer() == test.ends {
				r.Errorf("it is %v", state)
			}
		})
	}
}

func TestThePrimaryIsAskedAboutIdleTransactionsSparingly(t *testing.T) {
	scenario(t, "one question at a time for all of a user's", setURI, func(r *rig) {
		check := func(after time.Duration) {
			r.pass(after)
			r.onLoop(0, r.CheckTransactions)
		}
		r.beginTransaction(1)
		r.beginTransaction(2)
		check(idleTransactionTime / 2)
		r.wantNoCall() // they are not idle yet
		check(idleTransactionTime / 2)
		r.wantNoCall() // it has just looked
		check(idleTransactionTime / 2)
		question := r.onlyCall("aggregate")
		check(time.Minute)
		r.wantNoCall()
		question.reply(bson.M{"ok": 0})
		check(0)
		r.onlyCall("aggregate")
	})
}

func TestACancelVouchesOnlyForWorkWhoseServerHasAnswered(t *testing.T) {
	for name, test := range map[string]struct {
		abort bson.M // nil for no reply
		want  []string
	}{
		"the abort succeeds":       {bson.M{"ok": 1}, nil},
		"the transaction had gone": {bson.M{"ok": 0, "code": 251}, nil},
		"the abort fails":          {bson.M{"ok": 0, "code": 6, "errmsg": "unreachable"}, []string{"t1"}},
		"the abort is unanswered":  {nil, []string{"t1"}},
	} {
		scenario(t, name, setURI, func(r *rig) {
			r.beginTransaction(1)
			r.beginTransaction(2)
			r.inTransaction(2, "commitTransaction")
			r.routers[1].requests = []status.Request{{ID: "10"}, {ID: "11"}, {ID: "12"}}
			var result status.Cancellation
			ctx, done := r.briefly(), make(chan error)
			go func() { done <- r.Cancel(ctx, new(status.Filter), &result) }()
			synctest.Wait()
			r.routers[1].ended("10", nil)
			r.routers[1].ended("11", errors.New("it goes on"))
			if abort := r.onlyCall("abortTransaction"); test.abort != nil {
				abort.reply(test.abort)
			}
			wantError(r.T, <-done, "")
			var unconfirmed []string
			for _, line := range result.Unconfirmed {
				unconfirmed = append(unconfirmed, line[:2])
			}
			if len(result.Transactions) != 1 || !slices.Equal(unconfirmed, append([]string{"11", "12"}, test.want...)) {
				r.Errorf("the result is %+v", result)
			}
		})
	}
}
