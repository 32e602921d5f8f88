out0 :: Null -> Unstrip(14) -> ToDevice(d0);
out1 :: Null -> Unstrip(14) -> ToDevice(d1);
FromDevice(d0) -> Strip(14) -> MarkIPHeader ->  in0 :: GetIPAddress(16);
FromDevice(d1) -> Strip(14) -> MarkIPHeader ->  in1 :: GetIPAddress(16);
nat :: IPRewriter(drop, pattern - - 203.0.113.1 3000 0 1, pattern 10.1.0.1 1024-65535 - - 1 0);
in1 -> [1] nat;
in0 -> IPClassifier(src and dst host 10.0.0.130, -) => [0, 2] nat;
nat => out0, out1;
