# For Kubernetes 1.32 and 1.33: sed -f examples/to-v1beta1.sed EXAMPLE | kubectl apply -f -
# In v1beta1 a request has the fields that v1 nests under `exactly`.
s|resource.k8s.io/v1$|resource.k8s.io/v1beta1|
/^ *exactly:$/,/^---$/{
  /^ *exactly:$/d
  s/^            /          /
}
