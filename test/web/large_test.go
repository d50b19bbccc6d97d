package web

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/api/client"
	"github.com/sluice-hpc/sluice/test/harness"
)

const largeCluster = `ClusterName=large
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
MaxJobCount=1000000
NodeName=n[00001-10000] Sockets=2 CoresPerSocket=8 RealMemory=64000
PartitionName=all Nodes=ALL Default=YES
`

// timeToDraw is the milliseconds from going to a page until the frame after its content appears.
const timeToDraw = `(async () => {
	const frame = () => new Promise(requestAnimationFrame);
	location.hash = '#/none';
	while (!document.body.innerText.includes('no such page')) await frame();
	await new Promise(resolve => setTimeout(resolve, 300)); // Chromium ignores a page that navigates too often
	const began = performance.now();
	location.hash = %q;
	while (!document.querySelector(%q)) await frame();
	await frame();
	return performance.now() - began;
})()`

// drawn waits for the frame after two things appear.
const drawn = `(async () => {
	while (!document.querySelector(%q) || !document.querySelector(%q)) await new Promise(requestAnimationFrame);
	await new Promise(requestAnimationFrame);
	return true;
})()`

// BenchmarkLargeCluster times the pages in the browser, with 10,000 nodes, 100,000 waiting jobs and 100,000 in history.
func BenchmarkLargeCluster(b *testing.B) {
	c := harness.New(b)
	c.Run(`echo "$1" >slurm.conf; sluice up --emulate --config slurm.conf --api 0; `+
		`salloc --no-shell -N10000 --ntasks-per-node=15 -t 1-0`,
		largeCluster)
	cluster, err := client.New(c.Run("sluice api"), c.Run("scontrol token"), []byte(c.Run("sluice api --certificate")))
	if err != nil {
		b.Fatal(err)
	}
	request := &api.SubmitRequest{}
	for i := range 100_000 {
		request.Jobs = append(request.Jobs, &api.JobSpec{
			Name: fmt.Sprint("sweep-", i*7919%5000), Script: []byte("#!/bin/sh\n"), Program: &api.Program{WorkDir: "/"},
			Resources: &api.Resources{CpusPerTask: uint32(2 + i%7)}, Queueing: &api.Queueing{TimeLimit: int64(3600 * (1 + i%11))},
		})
	}
	for range 2 {
		c.Run("scancel -t PD")
		if _, err := cluster.Submit(b.Context(), request); err != nil {
			b.Fatal(err)
		}
	}
	tab := chromium.browse(b, c.Run("sluice web --print"))
	for _, list := range []string{"queue", "history"} {
		evaluate[float64](tab, fmt.Sprintf(timeToDraw, "#/"+list, "tbody tr"))
	}
	median := func(name string, measure func(*testing.B) float64) {
		b.Run(name, func(b *testing.B) {
			var times []float64
			for b.Loop() {
				times = append(times, measure(b))
			}
			slices.Sort(times)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(times[len(times)/2], "median-ms")
			b.ReportMetric(times[len(times)-1], "worst-ms")
		})
	}
	for _, page := range [][3]string{
		{"cluster", "cluster", "canvas"}, {"queue", "queue", "tbody tr"},
		{"sorted", "queue?sort=name&page=900", "tbody tr"}, {"searched", "queue?q=sweep-42", "tbody tr"},
		{"timeline", "timeline", ".lane"}, {"history", "history", "tbody tr"},
		{"job", "job?job=150000", "#cause"}, {"usage", "usage", "tbody tr"}, {"nodes", "nodes", "tbody tr"},
		{"one-node", "node?node=n05000", "main .facts"}, {"offers", "cluster", ".offer"},
	} {
		median(page[0], func(*testing.B) float64 {
			return evaluate[float64](tab, fmt.Sprintf(timeToDraw, "#/"+page[1], page[2]))
		})
	}
	tab.visit("queue?sort=-id")
	median("change", func(*testing.B) float64 {
		began := time.Now()
		tab.shows("tbody tr:first-child", c.Run("sbatch --parsable -c4 --wrap true"))
		return float64(time.Since(began).Milliseconds())
	})
	tab.visit("cluster")
	drained := 0
	median("node", func(*testing.B) float64 {
		drained++
		began := time.Now()
		c.Run(fmt.Sprintf("scontrol update NodeName=n%05d State=DRAIN Reason=test", drained))
		tab.shows(".legend", fmt.Sprint("Drained ", drained))
		return float64(time.Since(began).Milliseconds())
	})
	base := evaluate[string](tab, "location.origin + location.pathname")
	cookie := command[struct{ Value string }](tab, "GET", "/cookie/sluice", "").Value
	tab.post("/url", `{"url": "about:blank"}`)
	b.Run("hundred-pages", func(b *testing.B) { hundredPages(b, c, base, cookie) })
	// From typing `sluice web`. The link opens the cluster's page; the lists need the server to read all their jobs first.
	for _, page := range [][4]string{
		{"first", "", "canvas", ".chart"}, {"first-queue", "queue", "tbody tr", "footer"},
		{"first-history", "history", "tbody tr", "footer"},
	} {
		median(page[0], func(b *testing.B) float64 {
			tab.post("/url", `{"url": "about:blank"}`)
			server := c.Command(b.Context(), "unset DISPLAY WAYLAND_DISPLAY BROWSER; exec sluice web")
			out, err := server.StdoutPipe()
			began, link := time.Now(), ""
			if err := errors.Join(err, server.Start()); err != nil {
				b.Fatal(err)
			}
			defer func() { _, _ = server.Process.Signal(os.Interrupt), server.Wait() }()
			if _, err := fmt.Fscanln(out, &link); err != nil {
				b.Fatal(err)
			}
			tab.post("/url", `{"url": %q}`, link+"#/"+page[1])
			evaluate[bool](tab, fmt.Sprintf(drawn, page[2], page[3]))
			return float64(time.Since(began).Milliseconds())
		})
	}
}

// hundredPages reports what open pages cost the controller, beyond what a submission each half second does anyway.
// No machine holds a hundred browsers, so they are clients that ask as the scripts do: after each event, and at most 4
// times a second.
func hundredPages(b *testing.B, c *harness.Cluster, base, cookie string) {
	const period = 5 * time.Second
	load := func() float64 {
		ticks := func() float64 {
			n, _ := strconv.ParseFloat(c.Run(fmt.Sprintf("awk '{ print $14 + $15 }' /proc/%d/stat", c.Pid("controller"))), 64)
			return n
		}
		before := ticks()
		for end := time.Now().Add(period); time.Now().Before(end); time.Sleep(time.Second / 2) {
			c.Run("sbatch -c4 --wrap true")
		}
		return (ticks() - before) / 100 / period.Seconds()
	}
	alone := (load() + load()) / 2
	ctx, closePages := context.WithCancel(b.Context())
	get := func(path string) io.ReadCloser {
		request, _ := http.NewRequestWithContext(ctx, http.MethodGet, base+"data/"+path, nil)
		request.Header.Set("Cookie", "sluice="+cookie)
		if response, err := http.DefaultClient.Do(request); err == nil {
			return response.Body
		}
		return http.NoBody
	}
	var open sync.WaitGroup
	for i := range 100 {
		job := fmt.Sprint("?job=", 150000+i%10)
		asks := []string{"cluster free load", "jobs", "jobs?view=history", "usage", "job" + job + " why" + job}[i%5]
		open.Go(func() {
			stream := get("events")
			defer stream.Close()
			for events := bufio.NewReader(stream); ctx.Err() == nil; time.Sleep(time.Second / 4) {
				_, _ = events.Peek(1)
				_, _ = events.Discard(events.Buffered())
				for path := range strings.FieldsSeq(asks) {
					body := get(path)
					_, _ = io.Copy(io.Discard, body)
					body.Close()
				}
			}
		})
	}
	load() // the pages' first answers
	var sum float64
	for b.Loop() {
		sum += load()
	}
	b.ReportMetric(sum/float64(b.N)-alone, "cores")
	b.ReportMetric(alone, "cores-with-none")
	b.ReportMetric(0, "ns/op")
	closePages()
	open.Wait()
}
