package imageref

import (
	"strings"
	"testing"
)

func TestEverySpellingOfAnImage(t *testing.T) {
	digest := "sha256:" + strings.Repeat("0a", 32)
	for text, want := range map[string]string{
		"ubuntu":                             "index.docker.io/library/ubuntu:latest",
		"docker://nvidia/cuda:12.4":          "index.docker.io/nvidia/cuda:12.4",
		"nvcr.io#nvidia/pytorch:24.01-py3":   "nvcr.io/nvidia/pytorch:24.01-py3",
		"nvcr.io/nvidia/pytorch:24.01-py3":   "nvcr.io/nvidia/pytorch:24.01-py3",
		"docker.io#ubuntu":                   "index.docker.io/library/ubuntu:latest",
		"127.0.0.1:5000#lab/app":             "127.0.0.1:5000/lab/app:latest",
		"harbor#lab/app:1":                   "harbor/lab/app:1",
		"ada@example.org@ghcr.io#lab/app":    "ada@example.org as ghcr.io/lab/app:latest",
		"ada@ghcr.io#lab/app@" + digest:      "ada as ghcr.io/lab/app@" + digest,
		"ghcr.io#lab/app:" + digest:          "ghcr.io/lab/app@" + digest,
		"ghcr.io/lab/app:1@" + digest:        "ghcr.io/lab/app@" + digest,
		"/images/nvidia+pytorch+24.01#a:b":   "file",
		"./app":                              "file",
		"~/app":                              "file",
		"images/nvidia+pytorch+24.01.sqsh":   "file",
		"app.sif":                            "file",
		"":                                   "refused",
		"#app":                               "refused",
		"Ubuntu":                             "refused",
		"ghcr.io#":                           "refused",
		"dockerd://app":                      "refused",
		"app:a b":                            "refused",
		"ghcr.io/lab/app@sha256:not-a-digit": "refused",
	} {
		ref, err := Parse(text)
		got := "refused"
		switch {
		case err != nil:
		case ref.Path == text:
			got = "file"
		case ref.User != "":
			got = ref.User + " as " + ref.Remote.Name()
		default:
			got = ref.Remote.Name()
		}
		if got != want {
			t.Errorf("%q: got %s, want %s", text, got, want)
		}
	}
}
