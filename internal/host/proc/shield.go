package proc

import "os"

// Shield has the kernel kill almost any other process before this one when memory runs out. The score is not the lowest, so a
// daemon that has itself taken the machine's memory still goes. Only root may lower it. A step's helper gives it up.
func Shield() {
	const path, score = "/proc/self/oom_score_adj", "-900"
	if Number(ReadText(path)) > Number(score) {
		_ = os.WriteFile(path, []byte(score), 0)
	}
}
