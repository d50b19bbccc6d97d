package job

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"pgregory.net/rapid"

	"github.com/sluice-hpc/sluice/api"
)

// A field that Copy forgot would be lost at a job's next change.
func TestCopyKeepsEveryField(t *testing.T) {
	j := &api.Job{}
	m := j.ProtoReflect()
	for i := range m.Descriptor().Fields().Len() {
		switch field := m.Descriptor().Fields().Get(i); field.Kind() {
		case protoreflect.MessageKind:
			m.Mutable(field)
		case protoreflect.StringKind:
			m.Set(field, protoreflect.ValueOfString("x"))
		case protoreflect.BoolKind:
			m.Set(field, protoreflect.ValueOfBool(true))
		case protoreflect.EnumKind:
			m.Set(field, protoreflect.ValueOfEnum(1))
		case protoreflect.Uint32Kind:
			m.Set(field, protoreflect.ValueOfUint32(1))
		default:
			m.Set(field, protoreflect.ValueOfInt64(1))
		}
	}
	if copied := Copy(j); !proto.Equal(copied, j) {
		t.Errorf("got %v, want %v", copied, j)
	}
}

// drawTasks returns an array expression, parsed, with the indexes that it stands for.
func drawTasks(t *rapid.T, label string) (Tasks, []uint32) {
	set := map[uint32]bool{}
	var items []string
	for range rapid.IntRange(1, 4).Draw(t, label) {
		first, step := rapid.Uint32Range(0, 40).Draw(t, "first"), rapid.Uint32Range(1, 4).Draw(t, "step")
		last := first + rapid.Uint32Range(0, 20).Draw(t, "length")
		items = append(items, fmt.Sprintf("%d-%d:%d", first, last, step))
		for id := first; id <= last; id += step {
			set[id] = true
		}
	}
	tasks, _, err := ParseArray(strings.Join(items, ","))
	if err != nil {
		t.Fatal(err)
	}
	return tasks, slices.Sorted(maps.Keys(set))
}

func TestTasksAgreeWithPlainLists(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		check := func(tasks Tasks, want []uint32) {
			if got := slices.Collect(tasks.All()); !slices.Equal(got, want) || tasks.Count() != len(want) || !tasks.Valid() {
				t.Fatalf("%v holds %v, want %v", tasks, got, want)
			}
		}
		a, listA := drawTasks(t, "a")
		b, listB := drawTasks(t, "b")
		check(a, listA)
		again, _, _ := ParseArray(a.String())
		check(again, listA)
		in, out := a.Split(b)
		check(in, slices.DeleteFunc(slices.Clone(listA), func(id uint32) bool { return !slices.Contains(listB, id) }))
		check(out, slices.DeleteFunc(slices.Clone(listA), func(id uint32) bool { return slices.Contains(listB, id) }))
		if a.Overlaps(b) != (len(in) > 0) {
			t.Fatalf("%v and %v have %v in common", a, b, in)
		}
		check(a, listA)
	})
}

func TestConditionsAreCountedAsTheyAreParsed(t *testing.T) {
	for _, text := range []string{
		"7", "singleton", "afterok:7:8_1,Singleton", "after:7+5?afterany:8_*",
		"afterok:7_[1-9:2]:8_[1,3-4],9", "afterok:7(failed)",
	} {
		d, err := ParseDependency(text)
		if got := CountConditions(text); err != nil || got != len(d.Conditions) {
			t.Errorf("%s: counted %d, and parsed %v, %v", text, got, d, err)
		}
	}
}

func TestFileName(t *testing.T) {
	j := &api.Job{Id: 12, Name: "n", Owner: &api.Owner{User: "u"}, Array: &api.ArrayPart{JobId: 10, TaskId: 3}}
	for pattern, want := range map[string]string{
		"%x-%j.log":    "/w/n-12.log",
		"/%u/%A_%4a":   "/u/10_0003",
		"%J-%s-%N-%2t": "/w/12.1-1-n01-07",
		"100%%-%q-%":   "/w/100%-%q-%",
		`\%j`:          "/w/%j",
	} {
		if got := FileName(pattern, "/w", j, Place{Step: 1, Node: "n01", Task: 7}); got != want {
			t.Errorf("%s: got %s, want %s", pattern, got, want)
		}
	}
}

func TestPackSendsSharedPartsOnce(t *testing.T) {
	shared := &api.Resources{Tasks: 4}
	list := Pack([]*api.Job{{Id: 1, Resources: shared}, {Id: 2, Resources: shared}})
	jobs, err := Unpack(proto.CloneOf(list))
	if err != nil || len(list.Resources) != 1 || jobs[1].Resources.Tasks != 4 {
		t.Errorf("%v gave %v, %v", list, jobs, err)
	}
	list.Refs[1] = 9
	if _, err := Unpack(list); err == nil {
		t.Error("a reference to nothing was accepted")
	}
}

func FuzzParseRefs(f *testing.F) {
	f.Add("7,8_[1,3-9:2],9+1.batch 10_*")
	f.Add("s3N5KQ8W00000T.0")
	f.Fuzz(func(t *testing.T, text string) {
		refs, _ := ParseRefs(text)
		for _, ref := range refs {
			if again, err := ParseRef(RefText(ref)); err != nil || Tasks(again.Tasks).Count() != Tasks(ref.Tasks).Count() {
				t.Errorf("%v is written as %s, which reads as %v, %v", ref, RefText(ref), again, err)
			}
		}
	})
}

func FuzzParseDependency(f *testing.F) {
	f.Add("afterok:1:2_3,after:4+10,singleton")
	f.Add("5?aftercorr:6_*")
	f.Add("1,1+00,01")
	f.Fuzz(func(t *testing.T, text string) {
		d, _ := ParseDependency(text)
		if again, err := ParseDependency(DependencyText(d)); err != nil || DependencyText(again) != DependencyText(d) {
			t.Errorf("%q is written as %q, which reads as %v, %v", text, DependencyText(d), again, err)
		}
	})
}

func FuzzFileName(f *testing.F) {
	f.Add("%x-%08j.%")
	f.Fuzz(func(t *testing.T, pattern string) {
		if name := FileName(pattern, "/w", &api.Job{}, Place{}); len(name) > 3+maxPadding*len(pattern) {
			t.Errorf("%q grew to %q", pattern, name)
		}
	})
}
