# What `withhold` rules in gateway.resume keep out of a read.
package gateway.withheld

import data.gateway.resume

paths := resume.withhold if count(resume.withhold) > 0
