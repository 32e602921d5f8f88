out0 :: Null -> Unstrip(14) -> ToDevice(d0);
out1 :: Null -> IPFragmenter(160) -> Unstrip(14) -> ToDevice(d1);
FromDevice(d0) -> Strip(14) -> MarkIPHeader -> in0 :: GetIPAddress(16);
FromDevice(d1) -> Strip(14) -> MarkIPHeader -> in1 :: GetIPAddress(16);
nat :: IPRewriter(keep 1 0, drop, drop);
in1 -> [1] nat;
in0 -> nat; Idle -> [2] nat;
nat => out0, out1;
