package remote_test

import (
	"testing"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/remote/remotetest"
	"github.com/headgate/headgate/internal/storetest"
)

func TestADriverThatOnlyReadsAndWritesMeetsTheContract(t *testing.T) {
	for name, byKey := range map[string]bool{"one partition": false, "a partition for each key": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			storetest.Run(t, func(t testing.TB) headgate.Store { return (&remotetest.Database{ByKey: byKey}).NewNode(t, nil) })
		})
	}
	storetest.RunRecords(t, new(remotetest.Database).NewNode(t, nil))
}

func TestDecidingInGoAgreesWithMemory(t *testing.T) {
	t.Parallel()
	storetest.RunDifferential(t, new(remotetest.Database).NewNode(t, nil), 180)
}

func TestHistoriesAreLinearizable(t *testing.T) {
	t.Parallel()
	db := new(remotetest.Database)
	storetest.RunLinearizable(t, func(t testing.TB) headgate.Store { return db.NewNode(t, nil) })
}
