package command

import (
	"bytes"
	"slices"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/mongoroute/mongoroute/opmsg"
)

func doc(t testing.TB, json string) bson.Raw {
	t.Helper()
	var raw bson.Raw
	if err := bson.UnmarshalExtJSON([]byte(strings.ReplaceAll(json, "'", `"`)), false, &raw); err != nil {
		t.Fatalf("%s: %v", json, err)
	}
	return raw
}

func parse(t *testing.T, json string, sequences ...opmsg.Sequence) (*Request, []byte) {
	t.Helper()
	message, r := opmsg.AppendMsg(nil, 1, 0, opmsg.ChecksumPresent, doc(t, json), sequences...), new(Request)
	if err := r.Parse(message); err != nil {
		t.Fatal(err)
	}
	return r, r.Normalize(message, 9)
}

func replyOf(t *testing.T, json string) *Reply {
	t.Helper()
	r := new(Reply)
	if err := r.ParseBody(doc(t, json)); err != nil {
		t.Fatal(err)
	}
	return r
}

func wantDoc(t *testing.T, got []byte, json string) {
	t.Helper()
	if want := doc(t, json); !bytes.Equal(got, want) {
		t.Errorf("got  %v\nwant %v", bson.Raw(got), want)
	}
}

func TestOnlyWritesThatRepeatSafelyAreNumbered(t *testing.T) {
	for json, want := range map[string]bool{
		`{'insert':'c','documents':[{},{}]}`:                    true,
		`{'update':'c','updates':[{'multi':false}]}`:            true,
		`{'findandmodify':'c','fields':{'a':1,'_id':0}}`:        true,
		`{'update':'c','updates':[{},{}]}`:                      false,
		`{'update':'c','updates':[{'multi':1}]}`:                false,
		`{'delete':'c','deletes':[{'limit':0.0}]}`:              false,
		`{'findAndModify':'c','fields':{'a.b':1}}`:              true,
		`{'findAndModify':'c','fields':{'a.b':1,'a':1}}`:        false,
		`{'findAndModify':'c','fields':{'_id.b':1}}`:            false,
		`{'findAndModify':'c','fields':{'a.$':1}}`:              false,
		`{'delete':'c','deletes':[{'limit':1},{'limit':1}]}`:    false,
		`{'findAndModify':'c','fields':{'a':{'$slice':1}}}`:     false,
		`{'bulkWrite':1,'ops':[{},{}]}`:                         false,
		`{'insert':'c','writeConcern':{'w':0}}`:                 false,
		`{'insert':'c','$db':'local'}`:                          false,
		`{'insert':'system.profile'}`:                           false,
		`{'insert':'c','txnNumber':1}`:                          false,
		`{'insert':'c','encryptionInformation':{}}`:             false,
		`{'create':'c'}`:                                        false,
		`{'aggregate':'c','pipeline':[{'$merge':'elsewhere'}]}`: false,
	} {
		if r, _ := parse(t, json); r.Numberable() != want {
			t.Errorf("%s: numberable is %v", json, !want)
		}
	}
}

func TestNoEditHidesAFieldThatTheServerWouldRefuse(t *testing.T) {
	const id = `'id':{'$uuid':'00000000-0000-4000-8000-000000000001'}`
	for lsid, want := range map[string]bool{
		`{` + id + `}`: true, `{}`: false, `'text'`: false, `{` + id + `,'more':1}`: false, `{` + id + `},'lsid':{` + id + `}`: false,
	} {
		if r, _ := parse(t, `{'insert':'c','lsid':`+lsid+`}`); r.Numberable() != want {
			t.Errorf("%s: numberable is %v", lsid, !want)
		}
	}
	if r, _ := parse(t, `{'find':'c','maxTimeMS':5,'maxTimeMS':5}`); r.MaxTime != 0 {
		t.Errorf("a repeated maxTimeMS counts as %v", r.MaxTime)
	}
}

func TestDocumentSequencesAreLookedInto(t *testing.T) {
	in := func(name string, docs ...[]byte) opmsg.Sequence {
		return opmsg.Sequence{Name: []byte(name), Documents: slices.Concat(docs...)}
	}
	multi, _ := parse(t, `{'update':'c'}`, in("updates", doc(t, `{'multi':true}`)))
	several, _ := parse(t, `{'update':'c'}`, in("updates", doc(t, `{}`), doc(t, `{}`)))
	data, _ := parse(t, `{'insert':'c'}`, in("documents", doc(t, `{'multi':true,'limit':0}`)))
	out, _ := parse(t, `{'aggregate':'c'}`, in("pipeline", doc(t, `{'$out':'d'}`)))
	if multi.Numberable() || several.Numberable() || !data.Numberable() || out.Kind != Output {
		t.Errorf("numberable: %v, %v, %v; kind %d", multi.Numberable(), several.Numberable(), data.Numberable(), out.Kind)
	}
}

func TestAThirdSequenceGetsTheServersCode(t *testing.T) {
	message := opmsg.AppendMsg(nil, 1, 0, 0, doc(t, `{'insert':'c'}`),
		opmsg.Sequence{Name: []byte("a")}, opmsg.Sequence{Name: []byte("b")}, opmsg.Sequence{Name: []byte("c")})
	if err := new(Request).Parse(message); err == nil || err.Code != 233 || err.Code.String() != "TooManyDocumentSequences" {
		t.Errorf("got %#v", err)
	}
}

func TestEditsReplaceFieldsAndKeepSequences(t *testing.T) {
	documents := opmsg.Sequence{Name: []byte("documents"), Documents: opmsg.Documents(doc(t, `{'a':1}`))}
	_, bodyFirst := parse(t, `{'insert':'c','lsid':{'id':1},'maxTimeMS':500,'$db':'d'}`, documents)
	m, _ := opmsg.ParseMsg(bodyFirst)
	bodyLast := slices.Concat(bodyFirst[:20], bodyFirst[21+len(m.Body):], []byte{0}, m.Body)
	edits := Edits{Number: Number{Transaction: 3}, MaxTime: 20 * time.Millisecond}
	for _, message := range [][]byte{bodyFirst, bodyLast} {
		var r Request
		if err := r.Parse(message); err != nil {
			t.Fatal(err)
		}
		got := append(r.AppendEdited(nil, message, &edits), r.Tail(message)...)
		want := opmsg.AppendMsg(nil, 9, 0, 0, doc(t, `{'insert':'c','$db':'d','lsid':{'id':{'$uuid':'00000000-0000-0000-0000-000000000000'}},
			'txnNumber':{'$numberLong':'3'},'maxTimeMS':20}`), documents)
		if !bytes.Equal(got, want) || len(got) > len(message)+edits.Growth() {
			t.Errorf("got  %x\nwant %x", got, want)
		}
	}
}

func TestARepeatedCommitAsksForAMajority(t *testing.T) {
	for concern, want := range map[string]string{
		``: `{'w':'majority','wtimeout':10000}`,
		`,'writeConcern':{'w':1,'j':true,'wtimeout':5}`: `{'w':'majority','j':true,'wtimeout':5}`,
	} {
		r, _ := parse(t, `{'commitTransaction':1`+concern+`}`)
		wantDoc(t, r.appendBody(nil, &Edits{Majority: true}), `{'commitTransaction':1,'writeConcern':`+want+`}`)
	}
}

func TestARepeatedFindAndModifyReturnsWhatWasAskedFor(t *testing.T) {
	for fields, want := range map[string]string{
		`{}`:              `{'_id':1,'a':2,'b':3}`,
		`{'b':1,'a':1}`:   `{'_id':1,'a':2,'b':3}`,
		`{'b':true}`:      `{'_id':1,'b':3}`,
		`{'b':1,'_id':0}`: `{'b':3}`,
		`{'_id':1}`:       `{'_id':1}`,
		`{'_id':0}`:       `{'a':2,'b':3}`,
		`{'_id':1,'a':0}`: `{'_id':1,'b':3}`,
	} {
		r, _ := parse(t, `{'findAndModify':'c','fields':`+fields+`}`)
		wantDoc(t, AsFirstReply(r.Project(doc(t, `{'value':{'_id':1,'a':2,'b':3},'retriedStmtId':0,'ok':1}`))), `{'value':`+want+`,'ok':1}`)
	}
}

func TestTheNumberIsDroppedOnlyIfNothingWasWritten(t *testing.T) {
	insert, _ := parse(t, `{'insert':'c'}`)
	for json, want := range map[string]bool{
		`{'ok':0,'code':261}`:     true,
		`{'ok':0,'code':7314600}`: true,
		`{'ok':0,'code':1234567,'errmsg':'Retryable inserts are not supported here'}`: true,
		`{'ok':0,'code':20,'errmsg':'Transaction numbers are only allowed on...'}`:    true,
		`{'ok':1,'n':0,'writeErrors':[{'code':20}]}`:                                  true,
		`{'ok':1,'n':0,'writeErrors':[{'code':6638800}]}`:                             true,
		`{'ok':1,'n':1,'writeErrors':[{'code':20}]}`:                                  false,
		`{'ok':1,'n':0,'writeErrors':[{'code':11000}]}`:                               false,
		`{'ok':0,'code':20,'errmsg':'something else'}`:                                false,
		`{'ok':0,'code':50}`: false,
	} {
		if insert.RefusesNumber(replyOf(t, json)) != want {
			t.Errorf("%s: got %v", json, !want)
		}
	}
}

func TestMaskingLeavesNothingThatMarksTheProxyDown(t *testing.T) {
	const fault, masked = `'code':11602,'codeName':'X','errmsg':'not master'`, `'code':6,'codeName':'HostUnreachable','errmsg':'note: not the primary'`
	m := Mask{Note: "note: ", Strip: []string{"Stripped"}}
	for _, shape := range []string{
		`{'ok':0,F}`, `{'ok':1,'writeConcernError':{F}}`, `{'ok':1,'writeErrors':[{'code':11000,'errmsg':'not master'},{F}]}`,
		`{'cursor':{'id':0,'firstBatch':[{'ok':1},{'ok':0,F}]},'nErrors':1,'ok':1}`,
	} {
		wantDoc(t, replyOf(t, strings.Replace(shape, "F", fault, 1)).Masked(m), strings.Replace(shape, "F", masked, 1))
	}
	wantDoc(t, replyOf(t, `{'ok':1,'writeConcernError':{'code':6,'codeName':'X'}}`).Masked(Mask{Final: true}),
		`{'ok':1,'writeConcernError':{'code':11601,'codeName':'Interrupted'}}`)
	m.Add = []string{"Added"}
	wantDoc(t, replyOf(t, `{'topologyVersion':{},'errorLabels':['Kept','Stripped','Added'],'ok':0}`).Masked(m), `{'ok':0,'errorLabels':['Kept','Added']}`)
	wantDoc(t, replyOf(t, `{'ok':0,'code':2,'errmsg':'no'}`).Masked(Mask{Note: "note: ", OutcomeUnknown: true}), `{'ok':0,'code':2,'errmsg':'note: no'}`)
	if got := replyOf(t, `{'ok':0,'code':2}`).Masked(Mask{}); got != nil {
		t.Errorf("an ordinary error became %v", bson.Raw(got))
	}
}

func TestKillsFromSeveralServersMerge(t *testing.T) {
	long := strings.NewReplacer("<", `{'$numberLong':'`, ">", `'}`).Replace
	var k KillResults
	k.Add(CursorIDs{1: 1, 2: 2}, doc(t, long(`{'cursorsKilled':[<1>],'cursorsNotFound':[<2>],'ok':1}`)))
	k.Add(CursorIDs{1: 1, 2: 2, 3: 3}, doc(t, long(`{'cursorsNotFound':[<1>,<2>,<3>],'ok':1}`)))
	k.Add(CursorIDs{3: 3}, Errorf(HostUnreachable, "down").Document())
	wantDoc(t, k.Document([]int64{1, 2, 3}), long(`{'cursorsKilled':[<1>],'cursorsNotFound':[<2>],'cursorsAlive':[],'cursorsUnknown':[<3>],'ok':1.0}`))
}
