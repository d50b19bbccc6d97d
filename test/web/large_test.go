package web

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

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
	const began = performance.now();
	location.hash = %q;
	while (!document.querySelector(%q)) await frame();
	await frame();
	return performance.now() - began;
})()`

// BenchmarkLargeCluster times the pages in the browser, with 10,000 nodes, 100,000 waiting jobs and 100,000 in history.
func BenchmarkLargeCluster(b *testing.B) {
	c := harness.New(b)
	c.Run(`echo "$1" >slurm.conf; sluice up --emulate --config slurm.conf --api 0; salloc --no-shell -N10000 --ntasks-per-node=15 -t 1-0`, largeCluster)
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
	tab := browse(b, c.Run("sluice web --print"))
	tab.until(`document.querySelector('.chart')`)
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
		{"cluster", "cluster", "canvas"}, {"queue", "queue", "tbody tr"}, {"sorted", "queue?sort=name&page=900", "tbody tr"}, {"searched", "queue?q=sweep-42", "tbody tr"},
		{"timeline", "timeline", ".lane"}, {"history", "history", "tbody tr"}, {"job", "job?job=150000", "#cause"}, {"usage", "usage", "tbody tr"},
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
	// A new server first reads the queue, and then the day's history. Once is enough, as each server stays.
	b.Run("first", func(b *testing.B) {
		began := time.Now()
		tab.do(chromedp.Navigate(c.Run("sluice web --print")))
		b.ReportMetric(0, "ns/op")
		for _, part := range [][2]string{{"canvas", "page-ms"}, {".chart", "history-ms"}} {
			tab.until(`document.querySelector(%q)`, part[0])
			b.ReportMetric(float64(time.Since(began).Milliseconds()), part[1])
		}
	})
}
