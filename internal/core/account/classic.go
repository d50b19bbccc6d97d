package account

import (
	"math"

	"github.com/sluice-hpc/sluice/api"
)

// classic replaces the Fair Tree figures of those that compete in an account with the ones of PriorityFlags=NO_FAIR_TREE:
// shares and usage as parts of the whole cluster's, and a factor that halves for each share's worth of usage.
func (t *fairTree) classic(policy *api.PriorityPolicy, account string, above *api.Standing) {
	var siblingsUsage float64
	for _, p := range t.rivals[account] {
		siblingsUsage += p.NormalUsage
	}
	for _, p := range t.rivals[account] {
		part := p.Share // of the siblings' shares
		p.Share *= above.Share
		switch {
		case p.Association.ParentsShares:
			p.Share, p.EffectiveUsage = above.Share, above.EffectiveUsage
		case account == Root:
			p.EffectiveUsage = p.NormalUsage
		case policy.DepthOblivious:
			amongSiblings := ratio(ratio(p.NormalUsage, siblingsUsage), part)
			p.EffectiveUsage = p.Share * obliviousRatio(ratio(above.EffectiveUsage, above.Share), amongSiblings)
		default:
			p.EffectiveUsage = p.NormalUsage + (above.EffectiveUsage-p.NormalUsage)*part
		}
		p.FairShare = 0
		if p.Share > 0 {
			p.FairShare = math.Exp2(-p.EffectiveUsage / p.Share / float64(max(1, policy.Dampening)))
		}
		if p.Association.User == "" {
			t.classic(policy, p.Association.Account, p.Standing)
		}
	}
}

// obliviousRatio is an association's usage over its shares under DEPTH_OBLIVIOUS, from its parent's and from its own among its
// siblings. The further the parent is from its share, the less it helps or harms to be on the other side of one's own.
func obliviousRatio(parent, own float64) float64 {
	if parent == 0 || own == 0 {
		return 0
	}
	if off := 5 * math.Log(parent); off*math.Log(own) < 0 {
		own = math.Pow(own, 1/(1+off*off))
	}
	return parent * own
}
