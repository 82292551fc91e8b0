package main

import (
	"math"
	"time"

	"github.com/anishathalye/porcupine"
)

// check returns all that is wrong with a finished history.
func check(h *history, s state) []violation {
	checkLedger(h, s)
	checkAccounts(h, s)
	checkCounters(h, s)
	checkLocks(h, s)
	checkEvents(h, s)
	checkRegisters(h)
	return h.violations
}

func checkLedger(h *history, s state) {
	ran := map[string]int{}
	for _, e := range s.ledger {
		ran[e.ID] = e.N
		if e.N > 1 {
			h.violate(repeated, "%s ran %d times", e.ID, e.N)
		}
	}
	for id, b := range h.outcomes {
		switch {
		case b == applied && ran[id] == 0:
			h.violate(lost, "%s was acknowledged, and is not there", id)
		case b == notApplied && ran[id] > 0:
			h.violate(misreported, "%s was said not to have run, and is there", id)
		}
	}
}

// checkAccounts finds a transfer that ran in part, or whose statements ran twice.
func checkAccounts(h *history, s state) {
	due := map[string]int{}
	for _, e := range s.ledger {
		due[e.From] -= e.N
		due[e.To] += e.N
	}
	if len(s.accounts) != len(accountNames) {
		h.violate(lost, "there are %d accounts, not %d", len(s.accounts), len(accountNames))
	}
	for _, account := range s.accounts {
		if account.N != due[account.ID] {
			h.violate(lost, "account %s holds %d, and its transfers come to %d", account.ID, account.N, due[account.ID])
		}
	}
}

func checkEvents(h *history, s state) {
	announced := map[string]int{}
	for _, id := range h.events {
		announced[id]++
	}
	for _, e := range s.ledger {
		if n := announced[e.ID]; n < e.N {
			h.violate(lost, "the change stream skipped %s", e.ID)
		} else if n > e.N {
			h.violate(repeated, "the change stream gave %s %d times", e.ID, n)
		}
		delete(announced, e.ID)
	}
	for id := range announced {
		h.violate(lost, "the change stream gave %s, which is not there", id)
	}
}

var register = porcupine.Model{
	Init: func() any { return "" },
	Step: func(value, input, _ any) (bool, any) {
		a := input.(access)
		return a.write || a.value == value, a.value
	},
}

func checkRegisters(h *history) {
	for key, operations := range operationsByKey(h.accesses) {
		if result := porcupine.CheckOperationsTimeout(register, operations, time.Minute); result != porcupine.Ok {
			h.violate(disordered, "register %d's %d operations are not linearizable (%s)", key, len(operations), result)
		}
	}
}

// operationsByKey lets an unsure write take effect at any later time. One that
// no client has read can take effect last, so it is left out.
func operationsByKey(accesses []access) map[int][]porcupine.Operation {
	read := map[string]bool{}
	for _, a := range accesses {
		read[a.value] = read[a.value] || !a.write
	}
	byKey := map[int][]porcupine.Operation{}
	for _, a := range accesses {
		operation := porcupine.Operation{Input: a, Call: int64(a.began), Return: int64(a.end)}
		if a.write && a.outcome != applied {
			if a.outcome == notApplied || !read[a.value] {
				continue
			}
			operation.Return = math.MaxInt64
		}
		byKey[a.key] = append(byKey[a.key], operation)
	}
	return byKey
}
