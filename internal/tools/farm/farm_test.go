package farm

import (
	"math/rand/v2"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func mustRead(t *testing.T, text string) []Task {
	tasks, err := ReadTasks(strings.NewReader(text))
	if err != nil {
		t.Fatal(err)
	}
	return tasks
}

func TestReadTasks(t *testing.T) {
	want := []Task{{Line: 1, Command: []byte("echo a")}, {Line: 4, Command: []byte(`echo b\\`)}}
	for _, text := range []string{"echo a\n\n# no\necho b\\\\\n", "\ufeffecho a\r\n \r\n\t# no\r\n\techo b\\\\"} {
		if got := mustRead(t, text); !reflect.DeepEqual(got, want) {
			t.Errorf("%q gave %v", text, got)
		}
	}
	for text, want := range map[string]string{
		"a\nb \\\nc": "line 2 ends with a backslash", "a\x00b\x00": "UTF-16", "a\rb\r": "carriage return",
		"a\n" + strings.Repeat("x", 200<<10): "line 2 is longer",
	} {
		if _, err := ReadTasks(strings.NewReader(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func FuzzParsers(f *testing.F) {
	f.Add("1\t0\t0.001\t0000abcd\n# x\r\n")
	f.Fuzz(func(t *testing.T, text string) {
		_, _ = parseResult(text)
		tasks, _ := ReadTasks(strings.NewReader(text))
		for _, task := range tasks {
			if !strings.Contains(strings.Split(text, "\n")[task.Line-1], string(task.Command)) {
				t.Errorf("line %d is not %q", task.Line, task.Command)
			}
		}
	})
}

func TestResuming(t *testing.T) {
	record := Record(t.TempDir())
	lock, err := record.Lock()
	if err != nil {
		t.Fatal(err)
	}
	defer lock.Close()
	if _, err := record.Lock(); err == nil {
		t.Error("two farms share a record")
	}
	tasks := mustRead(t, "good\nbad\nnever\n")
	log := slices.Concat([]byte(logHeader), Result{Line: 1, checksum: tasks[0].checksum()}.logLine(),
		Result{Line: 2, Status: 1, checksum: tasks[1].checksum()}.logLine(), []byte("3\t0"))
	if err := os.WriteFile(record.log(1, "n1"), log, 0o644); err != nil {
		t.Fatal(err)
	}
	history, err := record.History()
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		text          string
		retries, left int
	}{{"good\nbad\nnever", 0, 1}, {"good\nbad\nnever", 1, 2}, {"good\nmended\nnever\nnew", 0, 3}} {
		if left, tally, err := history.Remaining(mustRead(t, c.text), c.retries); err != nil || len(left) != c.left ||
			tally.Left() != c.left {
			t.Errorf("%+v: got %v, %+v, %v", c, left, tally, err)
		}
	}
	if _, _, err := history.Remaining(mustRead(t, "inserted\ngood\nbad"), 0); err == nil {
		t.Error("moved lines would run twice")
	}
}

func numbered(n int) []Task {
	tasks := make([]Task, n)
	for i := range tasks {
		tasks[i].Line = i
	}
	return tasks
}

func TestEveryTaskSucceedsOnceOrUsesItsRetries(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		n, retries := rapid.IntRange(1, 30).Draw(t, "tasks"), rapid.IntRange(0, 2).Draw(t, "retries")
		balance := rapid.SampledFrom([]Balance{Dynamic, Weighted, RoundRobin}).Draw(t, "balance")
		d := newDispatcher(numbered(n), Tally{Total: n}, []Node{{"a", 1}, {"b", 2}, {"c", 4}}, balance, retries)
		random := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))
		held, lost := make([][]Task, 3), make([]bool, 3)
		successes, failures := make([]int, n), make([]int, n)
		for range 20000 {
			node, r := random.IntN(3), report{Ahead: random.IntN(3)}
			if lost[node] {
				continue
			}
			dies := node > 0 && random.IntN(20) == 0
			if len(held[node]) > 0 {
				switch line := held[node][0].Line; random.IntN(3) {
				case 0:
					r.Returned = []int{line}
				case 1:
					r.Ended = []Result{{Line: line}}
					successes[line]++
				case 2:
					r.Ended, dies = []Result{{Line: line, Status: 1}}, false
					failures[line]++
				}
				held[node] = held[node][1:]
			}
			if lost[node] = dies; dies {
				d.lost(node, r.Ended)
			} else {
				d.takeReport(node, r)
			}
			if held[node] = append(held[node], d.next(node)...); d.Left() == 0 {
				break
			}
		}
		for line := range n {
			asAllowed := successes[line] == 1 && failures[line] <= retries || successes[line] == 0 && failures[line] == retries+1
			if !asAllowed {
				t.Fatalf("line %d: %d successes, %d failures, %+v", line, successes[line], failures[line], d.Tally)
			}
		}
	})
}

func TestLimit(t *testing.T) {
	nodes := []Node{{"a", 4}, {"b", 1}, {"c", 4}}
	for slots, want := range map[int][]Node{2: {{"a", 1}, {"b", 1}}, 6: {{"a", 3}, {"b", 1}, {"c", 2}}, 99: nodes} {
		if got := Limit(nodes, slots); !slices.Equal(got, want) {
			t.Errorf("%d slots: got %v", slots, got)
		}
	}
}

func TestStaticShares(t *testing.T) {
	for balance, want := range map[Balance][2]int{Weighted: {2, 6}, RoundRobin: {4, 4}} {
		d := newDispatcher(numbered(8), Tally{}, []Node{{"a", 1}, {"b", 3}}, balance, 0)
		if got := [2]int{len(d.nodes[0].own), len(d.nodes[1].own)}; got != want {
			t.Errorf("%s: got %v", balance, got)
		}
	}
}
