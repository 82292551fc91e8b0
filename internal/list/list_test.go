package list

import (
	"slices"
	"testing"
)

func TestInsertKeepsOrderAndEachSurvivesRemoval(t *testing.T) {
	var l List[int]
	nodes := map[int]*Node[int]{}
	for _, v := range []int{20, 10, 31, 30, 40} {
		nodes[v] = &Node[int]{Value: v}
		l.Insert(nodes[v], func(a, b int) bool { return a/10 < b/10 })
	}
	var visited []int
	l.Each(func(v int) {
		visited = append(visited, v)
		nodes[10].Remove()
		nodes[40].Remove()
	})
	if want := []int{10, 20, 31, 30}; !slices.Equal(visited, want) {
		t.Errorf("visited %v, want %v", visited, want)
	}
	if got := slices.Collect(l.All()); !slices.Equal(got, visited[1:]) || l.Len() != 3 {
		t.Errorf("left with %v, length %d", got, l.Len())
	}
}
