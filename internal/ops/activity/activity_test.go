package activity

import (
	"math"
	"runtime"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/mongoroute/mongoroute/internal/ops/status"
)

func sample(name string, latency time.Duration) *Sample {
	return &Sample{Keys: [...]string{name, name, name, name}, Query: name, Latency: latency, Queued: time.Millisecond, BytesIn: 2, BytesOut: 3}
}

func record(r *Recorder, s *Sample, ended time.Duration) {
	var b Buffer
	s.Ended = ended
	b.Add(r, s)
	b.Flush(r)
}

func TestARowSumsUpTheLastFiveMinutes(t *testing.T) {
	var r Recorder
	record(&r, sample("a", time.Hour), time.Second)
	now := 6 * time.Minute
	for i := range 100 {
		record(&r, sample("a", time.Duration(i+1)*time.Millisecond), time.Minute+time.Duration(i)*time.Second)
	}
	waits := sample("a", -1)
	waits.Failed = true
	record(&r, waits, now)
	got := Top(r.Sums(ByShape, now))[0]
	if math.Abs(got.P50Seconds-0.050) > 0.005 || math.Abs(got.P99Seconds-0.099) > 0.005 {
		t.Errorf("the percentiles of %+v", got)
	}
	got.P50Seconds, got.P99Seconds = 0, 0
	if want := (status.TopRow{Key: "a", Query: "a", Requests: 101, Errors: 1, Seconds: 5.05, MaxSeconds: 0.1, QueuedSeconds: 0.101, BytesIn: 202, BytesOut: 303}); got != want {
		t.Errorf("got %+v", got)
	}
	if rows := Top(r.Sums(ByShape, now+6*time.Minute)); len(rows) != 0 {
		t.Errorf("later: %+v", rows)
	}
}

func heap() uint64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&m)
	return m.HeapAlloc
}

func TestAFloodOfNamesPushesOutNoBusyOneAndLosesNoCount(t *testing.T) {
	const flood, every = 200_000, 400
	before, r := heap(), new(Recorder)
	for i := range flood {
		record(r, sample(strconv.Itoa(i), time.Millisecond), time.Second)
		if i > flood/2 && i%every == 1 { // it comes late, when the tables are full
			record(r, sample("busy", time.Millisecond), time.Second)
		}
	}
	if grown := heap() - before; grown > 16<<20 {
		t.Errorf("%d MB are kept", grown>>20)
	}
	const busy = flood / 2 / every
	for d := range dimensions {
		counts, all := map[string]uint64{}, uint64(0)
		for _, row := range Top(r.Sums(d, time.Second)) {
			counts[row.Key], all = row.Requests, all+row.Requests
		}
		if counts["busy"] < busy*9/10 || all != flood+busy {
			t.Errorf("dimension %d has %d requests, of which %d are the busy name's", d, all, counts["busy"])
		}
	}
	if totals := r.Totals(ByApp, time.Second); len(totals) != maxExported+1 {
		t.Errorf("%d series", len(totals))
	}
	r.Totals(ByApp, time.Hour)
	record(r, sample("busy", 0), time.Hour)
	if !slices.ContainsFunc(r.Totals(ByApp, time.Hour), func(t status.Total) bool { return t.Name == "busy" }) {
		t.Error("no idle name gave up its series")
	}
}

func TestTwoInstancesRowsAddUpToWhatOneWouldHaveHad(t *testing.T) {
	var both Recorder
	var each [2]Recorder
	for i := range 100 {
		record(&both, sample("a", time.Duration(i+1)*time.Second), time.Second)
		record(&each[i/90], sample("a", time.Duration(i+1)*time.Second), time.Second)
	}
	got, want := Top(append(each[0].Sums(ByApp, time.Second), each[1].Sums(ByApp, time.Second)...)), Top(both.Sums(ByApp, time.Second))
	got[0].QueuedSeconds = math.Round(got[0].QueuedSeconds*1e6) / 1e6
	if !slices.Equal(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
