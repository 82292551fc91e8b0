package cluster

import (
	"bytes"
	"encoding/base64"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/mongoroute/mongoroute/internal/auth"
)

const lookupSettings = `auth: {mode: lookup, passwordGrace: 1h, idleTimeout: 1m}, uri: "mongodb://proxy:pw@a:1/?replicaSet=rs"`

var (
	ann         = Login{Name: auth.Name{DB: "admin", User: "ann"}}
	noUser      = bson.M{"ok": 1, "users": bson.A{}}
	unreachable = bson.M{"ok": 0, "code": 6, "errmsg": "down"}
)

// userInfo is a server's record of ann. One that is dropped and made again has another id.
func userInfo(id, password byte) bson.M {
	key := base64.StdEncoding.EncodeToString(bytes.Repeat([]byte{password}, 32))
	return bson.M{"ok": 1, "users": bson.A{bson.M{"user": ann.Name.User, "db": ann.Name.DB, "userId": lsid(id)["id"],
		"credentials": bson.M{"SCRAM-SHA-256": bson.M{"iterationCount": 15000, "salt": key, "storedKey": key, "serverKey": key}}}}}
}

// lookUp returns where the records that its caller gets are collected.
func (r *rig) lookUp(loop int) *[]Record {
	records := new([]Record)
	r.onLoop(loop, func() { r.Directory.LookUp(loop, ann, func(rec Record) { *records = append(*records, rec) }) })
	return records
}

// answerLookUp answers the one look-up that is under way, and reports whether a secondary could have.
func (r *rig) answerLookUp(reply bson.M) (anyMember bool) {
	r.Helper()
	question := r.onlyCall("usersInfo")
	question.reply(reply)
	if users, _ := reply["users"].(bson.A); len(users) > 0 {
		r.takeCalls()[0].reply(bson.M{"ok": 1}) // for the mechanisms
	}
	return !question.body.Lookup("$readPreference").IsZero()
}

func (r *rig) onlyRecord(records *[]Record) Record {
	r.Helper()
	if len(*records) != 1 {
		r.Fatalf("a look-up has had the results %+v", *records)
	}
	return (*records)[0]
}

// learn has the directory ask again, and get this reply.
func (r *rig) learn(reply bson.M) Record {
	r.Helper()
	r.Directory.Invalidate(ann)
	records := r.lookUp(0)
	r.answerLookUp(reply)
	return r.onlyRecord(records)
}

func (r *rig) logIn(account *auth.Account) (*User, uint16) {
	return r.Directory.Admit(ann, account, auth.Certificate{})
}

func (r *rig) sweepAfter(d time.Duration) {
	r.pass(d)
	r.onLoop(0, func() { r.Directory.Sweep(r.now(), &r.View().Config.Auth) })
}

func TestLoginsShareALookUpUnlessItMayHaveMissedAChange(t *testing.T) {
	scenario(t, "on any loop", lookupSettings, func(r *rig) {
		first, second := r.lookUp(0), r.lookUp(1)
		r.answerLookUp(userInfo(1, 1))
		r.wantNoCall()
		if a, b := r.onlyRecord(first), r.onlyRecord(second); a.Account == nil || a.Account != b.Account {
			r.Errorf("they got %+v and %+v", a, b)
		}
	})
	scenario(t, "one that comes after a change waits for the next", lookupSettings, func(r *rig) {
		early := r.lookUp(0)
		r.Directory.Invalidate(ann)
		late := r.lookUp(1)
		r.answerLookUp(userInfo(1, 1))
		r.answerLookUp(noUser)
		if a, b := r.onlyRecord(early), r.onlyRecord(late); a.Account == nil || b.Account != nil {
			r.Errorf("they got %+v and %+v", a, b)
		}
	})
	scenario(t, "and the outdated answer is not kept", lookupSettings, func(r *rig) {
		r.lookUp(0)
		r.Directory.InvalidateAll(false)
		r.answerLookUp(userInfo(1, 1))
		r.lookUp(0)
		r.onlyCall("usersInfo")
	})
}

func TestALookUpIsBelievedForAShortTimeFromItsQuestion(t *testing.T) {
	const took = 100 * time.Millisecond
	for name, test := range map[string]struct {
		reply bson.M
		fresh time.Duration
	}{
		"an account": {userInfo(1, 1), 2 * time.Second},
		"an absence": {noUser, 250 * time.Millisecond},
		"a failure":  {unreachable, 250 * time.Millisecond},
	} {
		scenario(t, name, lookupSettings, func(r *rig) {
			r.lookUp(0)
			r.pass(took)
			r.answerLookUp(test.reply)
			r.pass(test.fresh - took - time.Millisecond)
			r.onlyRecord(r.lookUp(1))
			r.wantNoCall()
			r.pass(time.Millisecond)
			r.lookUp(1)
			r.onlyCall("usersInfo")
		})
	}
}

func TestASecondarysWordCanLetAClientInButOnlyThePrimarysTurnsOneAway(t *testing.T) {
	for name, test := range map[string]struct {
		word    bson.M
		trusted bool
	}{
		"the same password": {userInfo(1, 1), true},
		"another password":  {userInfo(1, 2), false},
		"no such user":      {noUser, false},
	} {
		scenario(t, name, lookupSettings, func(r *rig) {
			account := r.learn(userInfo(1, 1)).Account
			user, _ := r.logIn(account)
			r.discover(unknown("a:1"), secondary("b:1"))
			r.pass(accountFresh)
			records := r.lookUp(0)
			if anyMember := r.answerLookUp(test.word); !anyMember {
				r.Error("with no primary, the look-up waits for one")
			}
			if !test.trusted {
				if anyMember := r.answerLookUp(userInfo(1, 1)); anyMember {
					r.Error("a secondary may confirm the bad news")
				}
			}
			if rec := r.onlyRecord(records); !account.Same(rec.Account) || rec.Provisional != test.trusted || user.Revoked() || user.KeyIsStale() {
				r.Errorf("the record is %+v; revoked: %v; stale: %v", rec, user.Revoked(), user.KeyIsStale())
			}
		})
	}
}

func TestAUserIsRevokedOnlyOnceItsServerHasAnotherOrNone(t *testing.T) {
	const noGrace = `auth: {mode: lookup, passwordGrace: 0s}, uri: "mongodb://proxy:pw@a:1/?replicaSet=rs"`
	for name, test := range map[string]struct {
		settings string
		reply    bson.M
		revoked  bool
	}{
		"nothing has changed":          {lookupSettings, userInfo(1, 1), false},
		"the look-up fails":            {lookupSettings, unreachable, false},
		"it is dropped":                {lookupSettings, noUser, true},
		"it is dropped and made again": {lookupSettings, userInfo(2, 1), true},
		"a new password with no grace": {noGrace, userInfo(1, 2), true},
	} {
		scenario(t, name, test.settings, func(r *rig) {
			account := r.learn(userInfo(1, 1)).Account
			user, _ := r.logIn(account)
			r.learn(test.reply)
			late, _ := r.logIn(account) // its proof was checked before the look-up
			if user.Revoked() != test.revoked || (late == nil) != test.revoked {
				r.Errorf("revoked: %v; a login that was under way is refused: %v", user.Revoked(), late == nil)
			}
			if test.revoked {
				r.wantTold("close ann before password 65535")
			} else {
				r.wantTold()
			}
		})
	}
}

func TestClientsOutlastEachChangeOfPasswordByTheGrace(t *testing.T) {
	scenario(t, "two changes", lookupSettings, func(r *rig) {
		old := r.learn(userInfo(1, 1)).Account
		user, _ := r.logIn(old)
		changed := r.learn(userInfo(1, 2)).Account
		if again, _ := r.logIn(old); again != nil || !user.KeyIsStale() {
			r.Errorf("the old password logs in: %v; its key is stale: %v", again != nil, user.KeyIsStale())
		}
		if same, password := r.logIn(changed); same != user || password != 1 || user.KeyIsStale() {
			r.Errorf("the new password has the number %d; the same user: %v; its key is stale: %v", password, same == user, user.KeyIsStale())
		}
		r.pass(time.Minute)
		r.learn(userInfo(1, 3))
		r.sweepAfter(59*time.Minute - time.Second)
		r.wantTold()
		r.sweepAfter(time.Second)
		r.wantTold("close ann before password 1")
		r.sweepAfter(time.Minute)
		r.wantTold("close ann before password 2")
	})
}

func TestAUserIsForgottenOnlyAfterAWholeIdleTimeout(t *testing.T) {
	for name, test := range map[string]struct {
		meanwhile func(*rig, *User)
		revoked   bool
	}{
		"nobody comes":   {func(*rig, *User) {}, true},
		"a client stays": {func(r *rig, u *User) { r.logIn(u.Account) }, false},
		"a client comes and goes between two sweeps": {func(r *rig, u *User) { r.logIn(u.Account); u.Clients.Add(-1) }, false},
	} {
		scenario(t, name, lookupSettings, func(r *rig) {
			user, _ := r.logIn(r.learn(userInfo(1, 1)).Account)
			user.Clients.Add(-1)
			r.sweepAfter(0)
			r.sweepAfter(59 * time.Second)
			if user.Revoked() {
				r.Fatal("it was revoked early")
			}
			test.meanwhile(r, user)
			r.sweepAfter(time.Second)
			r.sweepAfter(time.Second)
			if forgotten := len(r.Directory.entries) == 0; user.Revoked() != test.revoked || forgotten != test.revoked {
				r.Errorf("revoked: %v; forgotten: %v", user.Revoked(), forgotten)
			}
		})
	}
}

func TestASweepKeepsTheRecordsThatLoginsStillNeed(t *testing.T) {
	for name, test := range map[string]struct {
		reply bson.M // nil for none yet
		after time.Duration
		kept  bool
	}{
		"a look-up is under way":   {nil, time.Hour, true},
		"a login may be under way": {userInfo(1, 1), entryGrace - time.Second, true},
		"no login has come of it":  {userInfo(1, 1), entryGrace, false},
		"the name is nobody's":     {noUser, absenceFresh, false},
	} {
		scenario(t, name, lookupSettings, func(r *rig) {
			r.lookUp(0)
			if test.reply != nil {
				r.answerLookUp(test.reply)
			}
			r.sweepAfter(test.after)
			if kept := r.Directory.entries[ann.key()] != nil; kept != test.kept {
				r.Errorf("kept: %v", kept)
			}
		})
	}
}
