package web

import (
	"context"
	"maps"
	"net/http"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"
)

// Each open page asks again whenever the cluster changes, which on a busy one is always. Were each request passed on, a hundred
// pages would keep the controller busy. So pages that ask the same thing share one answer, and all the answers that are
// worked out again share a budget of time. Past it, a page is given the last answer and told when to ask again.
const (
	// shareOfTime is the part of the time, as its inverse, that the controller may spend on repeated questions.
	shareOfTime = 12
	// burst is how far ahead of that budget they may run.
	burst = 5 * time.Second
	// An answer stands for currentFor if nothing has changed, and is never given once it is older than keptFor.
	currentFor = time.Second
	keptFor    = time.Minute
	// patience bounds a question that no page may be waiting for any more.
	patience = 30 * time.Second
)

// sharedAnswers holds the last answer to each question.
type sharedAnswers struct {
	asking singleflight.Group

	mu      sync.Mutex
	answers map[string]sharedAnswer
	// spentUntil is the time up to which the budget is used.
	spentUntil time.Time
}

type sharedAnswer struct {
	body []byte
	at   time.Time
	// changed is closed once the cluster has changed since the question.
	changed <-chan struct{}
}

// get returns an answer to a request. If that is out of date, again is how soon a new one can be had.
func (s *sharedAnswers) get(
	r *http.Request, changed <-chan struct{}, ask func(*http.Request) ([]byte, error),
) (body []byte, again time.Duration, err error) {
	key := r.URL.RequestURI()
	s.mu.Lock()
	last, owed := s.answers[key], max(0, time.Until(s.spentUntil))-burst
	s.mu.Unlock()
	age := time.Since(last.at)
	switch {
	case age < currentFor && last.changed == changed:
		return last.body, 0, nil
	case age < keptFor && owed > 0:
		return last.body, owed, nil
	}
	answer := s.asking.DoChan(key, func() (any, error) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(r.Context()), patience)
		defer cancel()
		began := time.Now()
		body, err := ask(r.WithContext(ctx))
		fresh := sharedAnswer{body, began, changed}
		if err == nil {
			s.keep(key, fresh, age < keptFor)
		}
		return fresh, err
	})
	select {
	case <-r.Context().Done():
		return nil, 0, r.Context().Err()
	case result := <-answer:
		fresh, _ := result.Val.(sharedAnswer)
		if fresh.changed != changed { // another page began to ask before the latest change
			again = time.Millisecond
		}
		return fresh.body, again, result.Err
	}
}

func (s *sharedAnswers) keep(key string, fresh sharedAnswer, repeated bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	if s.answers == nil {
		s.answers = map[string]sharedAnswer{}
	}
	maps.DeleteFunc(s.answers, func(_ string, old sharedAnswer) bool { return now.Sub(old.at) >= keptFor })
	s.answers[key] = fresh
	if repeated {
		if s.spentUntil.Before(now) {
			s.spentUntil = now
		}
		// A controller that stood still was not at work all that time.
		s.spentUntil = s.spentUntil.Add(shareOfTime * min(now.Sub(fresh.at), time.Second))
	}
}

// forget makes the next request for anything a first one, so that the viewer sees what they have just done.
func (s *sharedAnswers) forget() {
	s.mu.Lock()
	defer s.mu.Unlock()
	clear(s.answers)
}
