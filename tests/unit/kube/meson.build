programs = ['enrolment']
