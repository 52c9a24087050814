"""A sandbox with real nodes: kubelets, containerd, kube-proxy and CoreDNS, in namespaces with no route out."""
