// A client of libpmix that makes the calls of an MPICH built on it, and prints what it is told about every rank and node.
#include <pmix.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static pmix_proc_t me;

static void check(pmix_status_t status, const char *what) {
	if (status != PMIX_SUCCESS) {
		fprintf(stderr, "rank %u: %s: %s\n", me.rank, what, PMIx_Error_string(status));
		exit(1);
	}
}

static pmix_proc_t proc(pmix_rank_t rank) {
	pmix_proc_t p = me;
	p.rank = rank;
	return p;
}

static pmix_value_t *get(pmix_rank_t rank, const char *key) {
	pmix_proc_t p = proc(rank);
	pmix_value_t *value;
	// libpmix 4.2.2 looks for a remote rank's node id where it never stores one, unless it is told where to look.
	pmix_info_t of_job = {.key = PMIX_JOB_INFO, .value = {.type = PMIX_BOOL, .data.flag = true}};
	bool tell = strcmp(key, PMIX_NODEID) == 0 && strstr(PMIx_Get_version(), " 4.2.");
	check(PMIx_Get(&p, key, tell ? &of_job : NULL, tell, &value), key);
	return value;
}

static void show(pmix_rank_t rank, const char *key, pmix_data_type_t type) {
	pmix_value_t *v = get(rank, key);
	check(v->type == type ? PMIX_SUCCESS : PMIX_ERR_TYPE_MISMATCH, key);
	if (type == PMIX_STRING)
		printf(" %s=%s", key, v->data.string);
	else
		printf(" %s=%u", key, type == PMIX_UINT16 ? v->data.uint16 : v->data.uint32);
}

int main(void) {
	check(PMIx_Init(&me, NULL, 0), "init");
	pmix_proc_t all = proc(PMIX_RANK_WILDCARD);
	unsigned size = get(all.rank, PMIX_JOB_SIZE)->data.uint32;

	// MPICH asks for these, and must be told at once that there are none.
	const char *absent[] = {PMIX_PARENT_ID, PMIX_FABRIC_COORDINATES};
	for (int i = 0; i < 2; i++) {
		pmix_value_t *value;
		check(PMIx_Get(&me, absent[i], NULL, 0, &value) == PMIX_ERR_NOT_FOUND ? PMIX_SUCCESS : PMIX_ERROR, absent[i]);
	}

	// It commits each key by itself, and fences more than once.
	const char *cards[] = {"first", "second"};
	for (int i = 0; i < 2; i++) {
		pmix_value_t card = {.type = PMIX_UINT32, .data.uint32 = 10 * me.rank + i};
		check(PMIx_Put(PMIX_GLOBAL, cards[i], &card), "put");
		check(PMIx_Commit(), "commit");
		check(PMIx_Fence(&all, 1, NULL, 0), "fence");
		for (unsigned rank = 0; rank < size; rank++)
			check(get(rank, cards[i])->data.uint32 == 10 * rank + i ? PMIX_SUCCESS : PMIX_ERROR, cards[i]);
	}
	check(PMIx_Connect(&all, 1, NULL, 0), "connect");

	printf("step");
	show(all.rank, PMIX_UNIV_SIZE, PMIX_UINT32);
	show(all.rank, PMIX_APP_SIZE, PMIX_UINT32);
	show(all.rank, PMIX_NODE_LIST, PMIX_STRING);
	show(all.rank, PMIX_ANL_MAP, PMIX_STRING);
	for (unsigned rank = 0; rank < size; rank++) {
		printf("\nrank");
		show(rank, PMIX_GLOBAL_RANK, PMIX_PROC_RANK);
		show(rank, PMIX_APP_RANK, PMIX_PROC_RANK);
		show(rank, PMIX_APPNUM, PMIX_UINT32);
		show(rank, PMIX_HOSTNAME, PMIX_STRING);
		show(rank, PMIX_NODEID, PMIX_UINT32);
		show(rank, PMIX_LOCAL_RANK, PMIX_UINT16);
	}
	char *nodes;
	check(PMIx_Resolve_nodes(me.nspace, &nodes), "resolve nodes");
	for (char *node = strtok(nodes, ","); node; node = strtok(NULL, ",")) {
		pmix_proc_t *peers;
		size_t count;
		check(PMIx_Resolve_peers(node, me.nspace, &peers, &count), "resolve peers");
		printf("\n%s", node);
		for (size_t i = 0; i < count; i++)
			printf(" %u", peers[i].rank);
	}
	printf("\nhere");
	show(all.rank, PMIX_LOCAL_PEERS, PMIX_STRING);
	printf(" %s\n", strstr(get(me.rank, PMIX_LOCALITY_STRING)->data.string, "HT"));

	check(PMIx_Disconnect(&all, 1, NULL, 0), "disconnect");
	check(PMIx_Finalize(NULL, 0), "finalize");
}
